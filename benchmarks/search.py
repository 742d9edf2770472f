"""Error rates and launches of a sweep of 68 builds, by the product's own code on seeded synthetic timings."""

from concurrent.futures import ProcessPoolExecutor

from pytest_qnnval.latency.ranking import CONFIRMING_ROUNDS, FINALISTS, SCREENING_ROUNDS
from testbed.timings import DEVICES, Trials

EQUAL, WITH_A_GAIN = 600, 200
LAUNCHES_FOR_P = 17 * SCREENING_ROUNDS + (1 + FINALISTS) * CONFIRMING_ROUNDS


def row(device):
    trials = Trials(device)
    equal, gained = [trials.search(None) for _ in range(EQUAL)], [trials.search(7) for _ in range(WITH_A_GAIN)]
    launches = max(count for _, count in equal + gained)
    return (
        f"noise {device.noise:.0%}, AR(1) {device.correlation}, spread {device.spread:.0%}: "
        f"false winner {sum(winner is not None for winner, _ in equal) / EQUAL:.1%}, "
        f"5% gain found {sum(winner == 7 for winner, _ in gained) / WITH_A_GAIN:.1%}, "
        f"{launches} launches ({launches / LAUNCHES_FOR_P:.2f}x)"
    )


def main():
    with ProcessPoolExecutor() as pool:
        for line in pool.map(row, DEVICES):
            print(line, flush=True)
