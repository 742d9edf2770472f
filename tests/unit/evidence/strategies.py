"""Draws stories. Most choices lean to what passes, since only a run that passes has anything to release."""

import inspect
from dataclasses import replace

from hypothesis import strategies as st

from pytest_qnnval import Bench

from .story import (
    EMULATOR,
    GRAPHS,
    HARDWARE,
    LARGE_P,
    Binary,
    Case,
    Change,
    CommandRun,
    PytestRun,
    RefusedRun,
    Step,
    Story,
)

METRIC_TAKES_OWNERS = "binaries" in inspect.signature(Bench.assert_metric).parameters

ACTIONS = {
    "bit_accurate": 6,
    "latency": 4,
    "close": 3,
    "metric": 4,
    "run": 3,
    "compare": 2,
    "not_slower": 2,
    "alone": 2,
    "ddr": 1,
    "footprint": 2,
    "measure": 1,
    "measure_budget": 1,
    "sweep": 1,
    "delegated": 1,
    "chained": 1,
    "build": 1,
}
COMMAND_ACTIONS = {"bit_accurate": 3, "latency": 4, "close": 1, "run": 1, "not_slower": 1, "alone": 1, "ddr": 1}
COMMAND_ACTIONS |= {"measure": 1}
ENDINGS = {
    "returns": 60,
    "asserts": 3,
    "raises": 1,
    "skips": 2,
    "xfails": 2,
    "is_interrupted": 1,
    "is_marked_skip": 1,
    "setup_breaks": 1,
    "teardown_breaks": 1,
}
FORMS = {"built": 7, "bare": 4, "embedded": 1, "external": 1, "zip": 1, "folder": 1, "pair": 1, "shared": 1}
FAULTS = {None: 6, "wrong": 2, "crashing": 1, "slow": 2}
DEVICES = {(HARDWARE,): 12, (EMULATOR,): 1, (HARDWARE, EMULATOR): 1}
MODELS = {("net", None): 5, ("aimet", None): 2, ("open", 12): 1, ("open", 24): 1, ("flat", None): 1, ("duo", None): 4}
LOOPS = {None: 24, "whole": 12, "short": 3, "raises": 1, "never_steps": 1, "never_ends": 1}
WITHOUT_LOOPS = ("chained", "delegated", "build", "footprint")
OTHER_TESTS = {None: 12, "passes": 1, "fails": 1, "does not import": 1}


def weighted(weights):
    """Shrinks towards the first key."""
    choices = []
    for choice, weight in weights.items():
        choices += [choice] * weight
    return st.sampled_from(choices)


def one_in(count):
    return weighted({False: count - 1, True: 1})


def _places_for(binary):
    """Where alone a binary's fault could show."""
    places = [None]
    if binary.fault in ("wrong", "crashing"):
        places.append("late")
    if binary.fault and binary.model == "duo":
        places += ["second", "second"]
    return places


@st.composite
def binaries(draw, run_count):
    found = []
    for number in range(draw(weighted({1: 2, 2: 3, 3: 1}))):
        model, frames = draw(weighted(MODELS))
        taken = [each.p for each in found if (each.model, each.frames) == (model, frames)]
        p = next(point for point in (6, LARGE_P, 13) if point not in taken)
        form = draw(weighted({"built": 2, "bare": 1} if model == "duo" else FORMS))
        binary = Binary(f"b{number}", model, frames, p, form, draw(weighted(FAULTS)))
        binary = replace(binary, faulty_place=draw(st.sampled_from(_places_for(binary))))
        if binary.fault and run_count > 1 and draw(st.booleans()):
            binary = replace(binary, faulty_run=draw(st.integers(0, run_count - 1)))
        found.append(binary)
    return tuple(found)


def _suits(action, binary):
    if action == "sweep":
        return binary.is_built
    if action == "delegated":
        return binary.model != "duo"  # it takes one file
    return binary.has_twin or action != "alone"


def _may_be_compared(binary, other):
    """If one crashes in its second graph, what a check keeps of the first is left open."""
    crashes_midway = any((each.fault, each.faulty_place) == ("crashing", "second") for each in (binary, other))
    return other != binary and (other.frames, other.graphs) == (binary.frames, binary.graphs) and not crashes_midway


@st.composite
def steps(draw, among, actions):
    binary = draw(st.sampled_from(among))
    weights = {action: weight for action, weight in actions.items() if _suits(action, binary)}
    if binary.fault == "slow":
        weights["latency"] *= 4  # few other checks would show it
    action = draw(weighted(weights))
    step = Step(action, binary, loses_the_lab=draw(one_in(50)))
    neighbours = [each for each in among if _may_be_compared(binary, each)]
    if actions is COMMAND_ACTIONS:  # a command's one --graph holds for both
        neighbours = [each for each in neighbours if "pair" not in (each.form, binary.form)]
    if action in ("bit_accurate", "compare", "not_slower") and neighbours and draw(one_in(3)):
        step = replace(step, baseline=draw(st.sampled_from(neighbours)))
    if actions is ACTIONS and action not in WITHOUT_LOOPS:
        needs_a_loop = binary.faulty_place == "late" or binary.model == "duo"
        step = replace(step, loop=draw(weighted(LOOPS | {None: 8} if needs_a_loop else LOOPS)))
    if binary.model == "duo":
        needs_a_graph = not step.loop and action not in ("bit_accurate", "compare")
        step = replace(step, graph=draw(weighted({None: 1 if needs_a_graph else 12} | dict.fromkeys(GRAPHS, 4))))
    if action in ("bit_accurate", "compare", "run") and not step.loop:
        step = replace(step, has_nan_inputs=draw(one_in(8)))
    if action == "metric" and METRIC_TAKES_OWNERS:
        step = replace(step, names_owner=draw(st.booleans()))
    return step


@st.composite
def cases(draw, name, among):
    drawn = []
    for _ in range(draw(weighted({1: 4, 2: 4, 3: 1}))):
        step = draw(steps(among, ACTIONS))
        drawn.append(replace(step, is_caught=draw(one_in(2 if step.binary.fault else 8))))
    takes_qnn_p = among[0].is_built and draw(one_in(6))
    return Case(name, tuple(drawn), draw(weighted(ENDINGS)), draw(one_in(7)), takes_qnn_p)


@st.composite
def pytest_runs(draw, tests, previous):
    run = PytestRun(draw(weighted(DEVICES)), is_gate=draw(one_in(4)), other_test=draw(weighted(OTHER_TESTS)))
    if len(tests) > 1 and draw(one_in(2 if previous else 6)):
        names = [case.name for case in tests]
        left_out = draw(st.lists(st.sampled_from(names), min_size=1, max_size=len(names) - 1, unique=True))
        run = replace(run, left_out=tuple(left_out), selector=draw(st.sampled_from(["-k", "-m", "--deselect"])))
    selected = [case for case in tests if case.name not in run.left_out]
    if run.other_test == "does not import":
        run = replace(run, goes_on_after_collection=not draw(one_in(4)))
    else:
        # A folder of builds is refused if it is empty.
        builds_something = any(case.ending not in ("is_marked_skip", "setup_breaks") for case in selected)
        run = replace(run, stops_early=draw(one_in(10)), is_prebuilt=builds_something and draw(one_in(10)))
    if any(case.takes_qnn_p for case in selected):
        run = replace(run, gives_p=draw(st.booleans()))
    run = replace(run, sdk=draw(weighted({"new": 4, "old": 1 if previous else 2})))
    if isinstance(previous, PytestRun):
        is_against = previous.other_test != "does not import" and draw(one_in(3))
        run = replace(run, retrainings=previous.retrainings + draw(one_in(2 if is_against else 8)))
        if is_against:
            run = replace(run, is_against_previous=True, devices=previous.devices)
        if is_against and not draw(one_in(4)):  # a test that vanishes fails the run, and hides all else
            run = replace(previous, is_against_previous=True, sdk=run.sdk, retrainings=run.retrainings)
    return replace(run, is_upgrade=run.sdk == "new" and draw(one_in(6)))


@st.composite
def command_runs(draw, files):
    step = draw(steps(files, COMMAND_ACTIONS))
    devices = draw(weighted({(HARDWARE,): 3, (HARDWARE, EMULATOR): 2, (EMULATOR,): 1}))
    if step.action == "run":
        devices = devices[:1]
    return CommandRun(step, devices, is_gate=draw(one_in(4)))


def changes(binary):
    if binary.has_twin:
        return st.builds(Change, st.just(binary), st.sampled_from(["context", "manifest"]))
    return st.builds(Change, st.just(binary), st.sampled_from(["container", "context"]))


@st.composite
def stories(draw):
    run_count = draw(weighted({1: 4, 2: 4, 3: 1}))
    among = draw(binaries(run_count))
    files = [binary for binary in among if not binary.is_built]
    tests = tuple(draw(cases(f"test_{number}", among)) for number in range(draw(weighted({1: 3, 2: 3, 3: 1}))))
    runs = []
    for _ in range(run_count):
        front = draw(weighted({"pytest": 10, "command": 3 if files else 0, "refused": 1 if runs else 0}))
        if front == "pytest":
            runs.append(draw(pytest_runs(tests, runs[-1] if runs else None)))
        elif front == "command":
            runs.append(draw(command_runs(files)))
        else:
            runs.append(RefusedRun(draw(st.sampled_from(["--qnn-device=no-such-device", "-kno_such_test"]))))
    earlier = [number for number, run in enumerate(runs[:-1]) if not isinstance(run, RefusedRun)]
    released = draw(st.sampled_from(earlier)) if earlier and draw(one_in(4)) else run_count - 1
    change = draw(st.sampled_from(among).flatmap(changes)) if draw(one_in(5)) else None
    return Story(
        among,
        tests,
        tuple(runs),
        released,
        change,
        sdks_differ=draw(one_in(2)),
        has_waiver=draw(weighted({False: 1, True: 3})),
        keeps_golden=draw(weighted({False: 1, True: 3})),
        loops_return_state=draw(weighted({False: 1, True: 2})),
        allows_result_change=draw(one_in(2)),
    )
