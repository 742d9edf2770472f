"""What a soak leaves in memory."""

from testbed.bench import TIMED, Intercept


def test_a_soak_counts_its_inferences_and_keeps_none_of_their_times(bench, digits):
    launches = {}

    def keep(job, launch):
        launches[job.seconds] = launch()
        return launches[job.seconds]

    qnn = bench(TIMED, plugin=Intercept(keep))
    result = qnn.measure(qnn.build(digits, layers=False), soak_s=0.5, plan={"launches": 6, "samples": 4})
    assert launches[0.5].completed > len(launches[0.5].execute_us) == 1
    assert [len(series.samples_us) for series in result.launches] == [4] * 6
