"""`--qnn-upgrade-from`: each binary that a test uses is also compared with the old SDK's, on the test's own inputs."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..artifacts.declarations import Inputs
from ..artifacts.inputs import digest_of
from ..artifacts.loops import Loop
from ..backends.protocol import Subject
from ..checks.graphs import unpicked_graphs, with_graph
from ..checks.inputs import read_inputs
from ..checks.loops.each_graph import checks_by_graph
from ..checks.loops.replay import Replay, as_replay
from ..checks.upgrade import check_upgrade
from ..config.sdk import Sdk
from ..errors import QnnvalError
from ..records.results import Upgrade
from .test_run import TestRun

_FED_BACK = (
    "Its inputs are fed back from earlier outputs, which the new SDK has changed. Both SDKs were given the new one's, "
    "so drift over the whole loop was not compared. Write the loop as a Loop."
)
_PERHAPS_FED_BACK = (
    "The new SDK has changed an earlier output of this test. If these inputs were worked out from it, drift over the "
    "whole loop was not compared: write the loop as a Loop."
)
_RESTS_ON_A_RUN = (
    "The new SDK has changed outputs that qnn.run gave to this test. If the loop rests on them, both sides had the new "
    "ones, so its drift was not compared. Run that model with qnn.run_loop too."
)


@dataclass(frozen=True)
class _Comparison:
    """What makes two comparisons with the old SDK the same."""

    binary: str
    graph: str
    inputs: str
    with_layers: bool


class Revalidation:
    """One test's comparisons with the old SDK. Each is made once, and fails the test only at its end."""

    def __init__(self, test_run: TestRun) -> None:
        self._test_run = test_run
        self._made: set[_Comparison] = set()
        self._has_given_changed_outputs = False

    def compare_if_upgrading(
        self, binary: Subject, inputs: Inputs | None, layers: bool, gives_outputs: bool = False
    ) -> Inputs | None:
        """In an upgrade run, compare a binary with the old SDK's on these inputs. In any other run, do nothing.

        Returns the inputs for the test's own check, since an iterator is used up by then. `gives_outputs` says that the
        test is about to get the binary's outputs, which it may feed back.
        """
        old_sdk = self._test_run.session.upgrade_from
        if old_sdk is None:
            return inputs
        if isinstance(inputs, Iterator):
            inputs = list(map(copy.deepcopy, inputs))  # a loader may fill one buffer again and again
        context = self._test_run.context
        with self._test_run.noting_errors():
            graphs = unpicked_graphs(context, binary)
        replay = as_replay(inputs, binary)
        if replay:
            self._compare_graphs(old_sdk, binary, graphs, replay, layers)
            return inputs
        subjects: list[Subject] = [with_graph(binary, graph) for graph in graphs]
        for subject in subjects or [binary]:
            self._compare_once(old_sdk, subject, inputs, layers, gives_outputs)
        return inputs

    def compare_loop_if_upgrading(self, binary: Subject, loop: Loop) -> None:
        """Do the same for `run_loop`. A picked graph is only a default there, so every graph that runs is compared."""
        old_sdk = self._test_run.session.upgrade_from
        if old_sdk is None:
            return
        context = self._test_run.context
        with self._test_run.noting_errors():
            graphs = context.backend(binary).graph_names(binary)
        if len(graphs) == 1:
            graphs = ()  # there is none to pick
        replay = Replay(loop, getattr(binary, "graph", None), checks_every_graph=True)
        self._compare_graphs(old_sdk, binary, graphs, replay, layers=False)

    def _compare_graphs(
        self, old_sdk: Sdk, binary: Subject, graphs: Sequence[str], replay: Replay, layers: bool
    ) -> None:
        """Compare each graph that a loop runs, until a comparison ends in an error."""

        def check(subject: Subject, inputs: Replay) -> Upgrade:
            result = check_upgrade(self._test_run.context, old_sdk, subject, inputs, layers)
            if self._has_given_changed_outputs:
                result.mark_hollow(_RESTS_ON_A_RUN)
            return result

        for check_of_graph in checks_by_graph(binary, graphs, replay, check):
            if not self._test_run.record_aside(check_of_graph):
                break

    def _compare_once(
        self, old_sdk: Sdk, binary: Subject, inputs: Inputs | None, layers: bool, gives_outputs: bool
    ) -> None:
        """Compare one graph, unless this test has already compared it on the same inputs."""
        context = self._test_run.context
        is_fed_back = False
        try:
            build = context.load(binary)
            input_sets = read_inputs(context, inputs, build, default="random")
        except QnnvalError:
            pass  # the check meets the same error, and reports it
        else:
            program = build.shipped
            comparison = _Comparison(
                binary=program.sha256,
                graph=program.graph.name,
                inputs=digest_of(input_sets),
                with_layers=layers is not False,
            )
            if comparison in self._made:
                return
            self._made.add(comparison)
            is_fed_back = context.given_outputs.feed(input_sets)

        def check() -> Upgrade:
            result = check_upgrade(context, old_sdk, binary, inputs, layers, default_inputs="random")
            if self._has_given_changed_outputs:
                result.warnings.append(_FED_BACK if is_fed_back else _PERHAPS_FED_BACK)
            if gives_outputs and result.total is not None and not result.total:
                self._has_given_changed_outputs = True
            return result

        self._test_run.record_aside(check)
