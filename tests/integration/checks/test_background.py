"""A verdict under load never passes silently unless the load ran beside it. A real load is never refused."""

import shlex
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from pytest_qnnval.errors import InfrastructureError
from pytest_qnnval.targets.lease import Lease
from testbed.bench import TIMED, Intercept, target_of
from tests.harness import eventually

PLAN = {"launches": 6, "samples": 4}
SPIN = "while :; do :; done"
REAL = [SPIN, "cat /dev/zero >/dev/null", "while :; do head -c 9000000 /dev/zero | cksum; done"]
BROKEN = ["no-such-camera", "./no-such-camera", "$HERE/not-executable"]
IDLE = [
    "true",
    "exit 3",
    "sleep 1000",
    "read line",
    "cat $HERE/fifo",
    "flock $HERE/fifo true",
    f"kill -STOP $$; {SPIN}",
    "until [ -e $HERE/midway ]; do :; done",
]
WRAPPERS = ["{}", "{} | cat", "{}; sleep 1000", "{} & wait", "{} & sleep 1000", "echo 0 errors; cd / && {}"]


@dataclass
class Load:
    command: str
    is_real: bool


@st.composite
def loads(draw):
    work = draw(st.sampled_from(draw(st.sampled_from([REAL, BROKEN, IDLE]))))
    command = f"sh -c {shlex.quote(work)}"
    if work in BROKEN:
        command = draw(st.sampled_from(["{}", "while :; do {}; done", f"{{{{ {{}}; {SPIN}; }}}}"])).format(command)
    for wrapper in draw(st.lists(st.sampled_from(WRAPPERS), min_size=1, max_size=2)):
        command = wrapper.format(f"( {command} )")
    return Load(command, is_real=work in REAL)


class Replay:
    """Stands for a slow device: it runs each kind of job once, and from then on only takes its time."""

    def __init__(self):
        self.launches = {}
        self.on_launch = lambda: None

    def __call__(self, job, launch):
        if job.keep_outputs:
            raise InfrastructureError("This runner only times.")
        self.on_launch()
        if job.count not in self.launches:
            self.launches[job.count] = launch()
        time.sleep(0.1)
        return self.launches[job.count]


@pytest.fixture
def device():
    return Replay()


@pytest.fixture
def qnn(bench, device):
    return bench(TIMED, plugin=Intercept(device))


def complaints(qnn, binary, command):
    try:
        result = qnn.measure(binary, background=command, plan=PLAN)
    except InfrastructureError as error:
        said = [str(error)]
    else:
        said = result.warnings
    return [text for text in said if "background" in text]


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(load=loads())
@example(load=Load("until [ -e $HERE/midway ]; do :; done; sleep 1000", is_real=False))
@example(load=Load(f"{SPIN} &", is_real=False))
@example(load=Load(f"({SPIN} &); sleep 1000", is_real=True))
def test_a_load_is_complained_of_exactly_if_it_did_not_run(qnn, device, digits, tmp_path, load):
    def on_launch():
        launched.append(True)
        if len(launched) == 2:
            Path("midway").touch()

    launched, binary = [], qnn.build(digits, layers=False)
    target_of(qnn).shell.run(f"cd {tmp_path}; rm -f midway; mkfifo fifo; true >not-executable")
    if not device.launches:
        qnn.measure(binary, plan=PLAN)
    device.on_launch = on_launch
    said = complaints(qnn, binary, f"export HERE={tmp_path}; {load.command}")
    assert bool(said) is not load.is_real, said


def is_waited_for(qnn):
    return list(Path(target_of(qnn).facts.lease_folder).glob("*.wanted.*"))


@pytest.mark.parametrize("wrapper", ["{}", 'env -i PATH="$PATH" TMPDIR="$TMPDIR" {} >/dev/null 2>&1; sleep 1000'])
def test_a_load_that_waits_for_the_tests_own_lease_is_an_error(qnn, device, digits, tmp_path, wrapper):
    binary = qnn.build(digits, layers=False)
    nested = shlex.join([sys.executable, "-c", "import pytest_qnnval.cli as c; c.main()", "measure", str(binary.path)])
    device.on_launch = lambda: eventually(lambda: is_waited_for(qnn))
    with pytest.raises(InfrastructureError, match=r"background command .* waits for device 'timed', which this test"):
        qnn.measure(binary, background=f"cd {tmp_path}; {wrapper.format(nested)}", plan=PLAN)


def test_someone_else_who_waits_for_the_lease_is_not_the_load(qnn, device, digits):
    target = target_of(qnn)
    other = Lease(target.shell, target.facts.lease_folder)
    device.on_launch = lambda: other.try_acquire("another test")
    assert complaints(qnn, qnn.build(digits, layers=False), SPIN) == []
    assert is_waited_for(qnn)
    other.leave_queue()
