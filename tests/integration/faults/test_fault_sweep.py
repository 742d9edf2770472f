"""The fault sweep: a fault of the lab at any command ends in the true verdict or in `infrastructure`, and the next run
ends in the true verdict.

By default each scenario gets one seeded fault on each daemon with each runner, and the loop gets one in a rollout of
the built-in runner. QNNVAL_FAULTS=all gives every fault at every command, and then seeded pairs. A fraction, such as
0.1, gives a seeded share of those.
"""

import itertools
import os
import random
import time
from dataclasses import replace

import pytest

from pytest_qnnval import Verdict
from pytest_qnnval.checks.accuracy import onnx_source
from pytest_qnnval.checks.accuracy.onnx_source import from_onnx
from pytest_qnnval.targets import lease, shipment, target
from testbed.rigs.boards import Board
from tests.environment import require_emulator
from tests.rigs.boards import running_rig
from tests.standin.sdk import make_sdk, net_run_keys

from .faults import Faults
from .lab import SCENARIOS, Lab
from .link import CountedLink

WANTED = os.environ.get("QNNVAL_FAULTS")
SETTINGS = list(itertools.product(SCENARIOS, ["adbd", "openssh"], ["builtin", "net-run"]))
SEEDED = [each for each in SETTINGS if each[0] != "loop" or each[2] == "builtin"]
PAIRS = 10
REFERENCES = {}


@pytest.fixture(scope="module")
def labs(tmp_path_factory):
    require_emulator()
    made = {}
    with running_rig() as rig:

        def lab(daemon, runner):
            if (daemon, runner) not in made:
                folder = tmp_path_factory.mktemp("lab")
                keys = net_run_keys(make_sdk(folder / "sdk")) if runner == "net-run" else {}
                made[daemon, runner] = Lab(Board(rig, daemon), folder, keys)
            return made[daemon, runner]

        yield lab
        for each in made.values():
            each.board.cable.close()


@pytest.fixture(autouse=True)
def quick_and_sealed(monkeypatch):
    """Small binaries are treated as large ones are, whose rot shows only when they are hashed again."""
    monkeypatch.setattr(shipment, "_ALWAYS_HASHED_BYTES", 0)
    monkeypatch.setattr(target, "PAUSES_BEFORE_CONTACT", (0.1, 0.5))
    monkeypatch.setattr(target, "PAUSES_AFTER_CONTACT", (0.1, 0.5, 0.5, 0.5))
    monkeypatch.setattr(lease, "STALE_SECONDS_WITHOUT_KEEPER", 1.0)


@pytest.fixture(autouse=True)
def remembered_reference(monkeypatch):
    """ONNX Runtime runs on the host, where no fault strikes, and would take most of the time of each run."""

    def reference(context, path, build, input_sets):
        key = build.shipped.sha256
        if key not in REFERENCES:
            found = from_onnx(context, path, build, input_sets)
            places = itertools.product(range(len(input_sets)), found.origins)
            values = {(number, layer): found.values(number, layer, True).copy() for number, layer in places}
            REFERENCES[key] = replace(found, values=lambda number, layer, _: values[number, layer])
        return REFERENCES[key]

    monkeypatch.setattr(onnx_source, "from_onnx", reference)


def untrue(found, allowed=()):
    return [f"{truth} became {got}: {words}" for truth, got, words in found if got is not truth and got not in allowed]


def count_commands(lab, scenario):
    assert not untrue(lab.play(scenario, None))
    lab.remove_models()
    link = CountedLink({})
    assert not untrue(lab.play(scenario, link))
    return link


def breaches_of(lab, scenario, plan, record_property):
    """`plan` has the name of a fault by the number of the command at which it strikes."""
    faults = Faults(lab, random.Random(str(plan)))
    lab.remove_models()
    started = time.monotonic()
    try:
        found = lab.play(scenario, CountedLink({number: getattr(faults, name) for number, name in plan.items()}))
    finally:
        faults.undo()
    breaches = [f"with {plan}: {each}" for each in untrue(found, allowed=[Verdict.INFRASTRUCTURE])]
    if faults.unmet_rot:
        later = untrue(lab.play(scenario, None), allowed=[Verdict.INFRASTRUCTURE])
        breaches += [f"on meeting {plan}: {each}" for each in later]
    breaches += [f"after {plan}: {each}" for each in untrue(lab.play(scenario, None))]
    for file in faults.unmet_rot:  # those of the other runner, whose lab shares the store and expects no fault
        file.unlink()
    record_property("run", f"{plan} {[str(got) for _, got, _ in found]} {time.monotonic() - started:.1f} s")
    return breaches


def _pair(chance, numbers):
    return {number: chance.choice(Faults.NAMES) for number in chance.sample(numbers, 2)}


@pytest.mark.skipif(bool(WANTED), reason="the whole sweep runs instead")
@pytest.mark.parametrize(("scenario", "daemon", "runner"), SEEDED)
@pytest.mark.thorough(but_every=3)
def test_a_seeded_fault(labs, scenario, daemon, runner, record_property):
    lab, place = labs(daemon, runner), SETTINGS.index((scenario, daemon, runner))
    counted = count_commands(lab, scenario)
    number = random.Random(place).choice(counted.in_rollouts or range(counted.commands))
    assert breaches_of(lab, scenario, {number: Faults.NAMES[place % len(Faults.NAMES)]}, record_property) == []


if WANTED:

    @pytest.mark.timeout(0)
    @pytest.mark.parametrize("fault", [*Faults.NAMES, "pairs"])
    @pytest.mark.parametrize(("scenario", "daemon", "runner"), SETTINGS)
    def test_every_command(labs, scenario, daemon, runner, fault, record_property):
        lab, chance = labs(daemon, runner), random.Random(f"{scenario} {daemon} {runner} {fault}")
        if scenario not in lab.commands:
            lab.commands[scenario] = count_commands(lab, scenario).commands
        numbers = range(lab.commands[scenario])
        if fault == "pairs":
            plans = [_pair(chance, numbers) for _ in range(PAIRS)]
        else:
            plans = [{number: fault} for number in numbers]
        share = 1.0 if WANTED == "all" else float(WANTED)
        breaches = []
        for plan in plans:
            if chance.random() < share:
                breaches += breaches_of(lab, scenario, plan, record_property)
        assert breaches == []
