"""What a record shows of a file: no objection without a cause, no pass without a check, and no caveat lost."""

import pytest

from pytest_qnnval.artifacts.manifest import BuildOptions, Manifest
from pytest_qnnval.artifacts.packages import Package, Piece
from pytest_qnnval.records.evidence import Evidence
from pytest_qnnval.records.other_runs import Failure, OtherRuns
from pytest_qnnval.records.standing import caveats_of_run, objection_to_run, standing_of, standing_of_context
from tests.entries import (
    BASE,
    ERROR,
    FAIL,
    INFRASTRUCTURE,
    NET,
    NOT_JUDGED,
    OTHER,
    accuracy,
    crash,
    entry,
    estimate,
    plain_run,
    record,
    timing,
    trouble,
    upgrade,
)
from tests.results import changed

WITH_NET_AS_TWIN = changed(OTHER, twins=(NET.sha256,))


def standing(*results, pieces=None, failures=(), other_files=None):
    """That of NET's bare file, or of a package, after one test that passed."""
    evidence, others = Evidence(record(entry(*results))), OtherRuns(failures=list(failures))
    if pieces is None:
        return standing_of_context(evidence, others, NET.sha256)
    return standing_of(evidence, others, Package(pieces, other_files or {}))


def bare(binary, name="a.bin", **fields):
    return Piece(name, {None: binary.sha256}, {name: binary.sha256}, **fields)


@pytest.mark.parametrize(
    ("kept", "objection"),
    [
        (record(entry(), entry(verdict=NOT_JUDGED)), None),
        (record(entry(), findings=[trouble(asserted=False), trouble(NOT_JUDGED)]), None),
        (record(entry(), complete=False), "the run did not finish"),
        (record(complete=False), "the run did not finish"),
        (record(entry(), findings=[trouble()], complete=False), "the run did not finish"),
        (record(findings=[trouble(ERROR, summary="refused"), trouble()], complete=False), "refused"),
        (record(), "the run did not pass (not judged)"),
        (record(entry(verdict=NOT_JUDGED)), "the run did not pass (not judged)"),
        (record(entry(), verdict=ERROR), "the run did not pass (error)"),
        (record(entry(), findings=[trouble()], verdict=FAIL), "the run did not pass (fail: trouble)"),
        (record(entry(), entry(verdict=INFRASTRUCTURE, test="b")), "the run did not pass (infrastructure: b)"),
        (
            record(*(entry(verdict=FAIL, test=name) for name in "abcd")),
            "the run did not pass (fail: a, b, c and 1 more)",
        ),
    ],
)
def test_only_a_run_that_finished_passed_something_and_failed_nothing_can_release(kept, objection):
    assert objection_to_run(kept) == objection


@pytest.mark.parametrize(
    ("kept", "others", "caveat"),
    [
        (record(findings=[trouble(NOT_JUDGED)]), {}, "warning: trouble"),
        (record(deselected=["b", "c"]), {}, "warning: the run deselected 2 tests: b, c"),
        (record(narrowed_by=["-m", "hil"]), {}, "warning: the run was narrowed by its arguments: -m hil"),
        (record(entry(verdict=NOT_JUDGED)), {}, "warning: 1 test skipped, xfailed or not judged: test_a on phone"),
        (record(), {"notes": ["a later run failed"]}, "warning: a later run failed"),
        (record(deselected=None), {}, "unknown: whether tests were deselected or anything else failed"),
        (record(), {"is_known": False}, "unknown: whether these bytes failed in other runs"),
    ],
)
def test_a_run_says_what_it_left_out_and_what_it_does_not_know(kept, others, caveat):
    (said,) = caveats_of_run(kept, OtherRuns(**others))
    assert said.startswith(caveat)


def test_a_whole_run_has_no_caveat():
    assert caveats_of_run(record(entry(), findings=[trouble(asserted=False)]), OtherRuns()) == []


@pytest.mark.parametrize(
    ("results", "objection"),
    [
        ([accuracy(of=OTHER, baseline=BASE)], "the record has no binary with these bytes"),
        ([accuracy(), timing(FAIL)], "it did not pass latency of net P=6 in test_a"),
        ([accuracy(), timing(ERROR)], "it did not pass latency of net P=6 in test_a"),
        ([crash(), accuracy()], "it did not pass a run that crashed or hung in test_a"),
        ([accuracy(of=changed(NET, graphs=("net", "decode")))], "its graph 'decode' passed no check"),
        ([accuracy(of=OTHER, baseline=NET)], "it is the baseline of net, and passed no check of its own"),
        ([accuracy(of=WITH_NET_AS_TWIN)], "it is the twin of net P=8"),
        ([accuracy(of=WITH_NET_AS_TWIN), accuracy()], "it is a twin, which outputs a build's layers"),
        ([plain_run()], "it was only run, and a record cannot show a test's own assertions: use qnn.assert_metric"),
        ([upgrade(), plain_run()], "it was only run"),
        ([upgrade()], "no check vouches for it: it passed upgrade of net P=6, but no test asked for that check"),
        ([plain_run(), estimate()], "no check vouches for it: it passed latency of net P=6, but that check does not"),
        ([timing(NOT_JUDGED)], "none of its checks was judged"),
    ],
)
def test_an_objection_names_its_cause(results, objection):
    (said,) = standing(*results).objections
    assert said.startswith(objection)


def test_a_twin_is_known_by_its_manifest_too():
    (objection,) = standing(accuracy(), pieces=[bare(NET, is_twin=True)]).objections
    assert objection.startswith("a.bin: it is a twin")


def test_a_pass_says_what_the_binary_is_and_lists_each_check_once():
    net = changed(NET, dims={"batch": 2}, soc_model=9999, op_packages=("libOps.so",))
    found = standing(plain_run(net), accuracy(of=net), accuracy(of=net), crash(OTHER))
    assert (found.objections, found.notes, len(found.passes)) == ([], [], 2)
    assert found.lines == [
        "net P=6 (batch=2) for soc_model 9999, built with SDK 2.51.0, needs the op package libOps.so",
        f"sha256 {NET.sha256}",
        "pass: bit accuracy of net P=6 on phone (SM8650, hardware, runtime 2.51.0), in test_a",
    ]


def test_the_warnings_of_checks_and_of_runs_travel_with_a_pass_once():
    runs = [plain_run(warnings=["warm", "clipped"])] * 2
    found = standing(*runs, accuracy(warnings=["warm"]), timing(warnings=["warm"]), timing(NOT_JUDGED, warnings=["x"]))
    assert (found.notes, found.caveats) == (["warning: clipped"], ["warning: warm", "warning: clipped"])


def test_a_failure_in_another_run_is_an_objection_or_a_warning_for_those_bytes_alone():
    failure = Failure(sha256=NET.sha256, run="monday", test="test_b", title="latency", stands=True, remark="still so")
    words = "in the run monday it did not pass latency in test_b; still so"
    found = standing(accuracy(), failures=[failure])
    assert found.objections == [f"{words}. If that run was a mistake, move its folder out of the results folder"]
    assert found.notes == []
    found = standing(accuracy(), failures=[changed(failure, stands=False), changed(failure, sha256=OTHER.sha256)])
    assert (found.objections, found.notes) == ([], [f"warning: {words}"])


MANIFEST = Manifest(
    model="big",
    model_sha256="",
    converter=None,
    compiler="builtin",
    sdk_build="v2.50.0.1",
    options=BuildOptions(soc_model=9999, o=3, p=8),
    sha256=OTHER.sha256,
    twins=(),
    graphs={},
)


@pytest.mark.parametrize(
    ("manifest", "clues"),
    [
        (None, []),
        (MANIFEST, ["by its manifest it is big P=8 for soc_model 9999, SDK 2.50.0"]),
        (
            changed(MANIFEST, sha256="earlier"),
            ["it does not match its manifest, so it was changed or replaced after the build"],
        ),
    ],
)
def test_unknown_bytes_come_with_clues(manifest, clues):
    found = standing(accuracy(), timing(), crash(BASE), pieces=[bare(OTHER, manifest=manifest)])
    assert found.lines == [f"a.bin: sha256 {OTHER.sha256}", *clues, "what passed: net P=6"]


def test_a_baseline_needs_no_clues_and_a_record_may_have_none_to_give():
    assert standing(accuracy(of=OTHER, baseline=NET)).lines == [f"sha256 {NET.sha256}"]
    assert standing().lines == [f"sha256 {NET.sha256}", "what passed: nothing"]


def test_every_context_of_every_file_in_a_package_has_to_have_passed():
    container = Piece("m.pte", {"first": NET.sha256, "second": OTHER.sha256}, {"m.pte": "whole"})
    pieces = [Piece("cut.pte", problem="it is truncated"), bare(NET), container, bare(BASE, "b.bin")]
    found = standing(accuracy(), pieces=pieces)
    assert found.objections == [
        "cut.pte: the record has no binary with these bytes, and none can be found in them: it is truncated",
        "m.pte: context 'second': the record has no binary with these bytes",
        "b.bin: the record has no binary with these bytes",
    ]
    assert [context.sha256 for context in found.contexts] == [each.sha256 for each in (NET, NET, OTHER, BASE)]
    assert [line.split(":")[0] for line in found.lines if "built with" in line] == ["a.bin", "m.pte"]


def test_files_that_no_check_has_seen_are_named():
    net = changed(NET, file_hashes={"a.bin": NET.sha256, "a.bin.json": "manifest"})
    files = {"renamed.json": "manifest", "labels.txt": "1", "lib/app.so": "2"}
    found = standing(accuracy(of=net), pieces=[bare(NET)], other_files=files)
    assert (found.objections, found.notes) == ([], ["warning: no check has seen 2 other files: labels.txt, lib/app.so"])


SAME = {"m.onnx": "whole", "weights": "w"}
BARE = {"net.bin": NET.sha256}
CHANGED = "app/m.onnx: its contexts passed in another container ({}): this one has changed, or was never checked"
WAS_BARE = "warning: app/m.onnx: its contexts were checked bare, and this container around them was not"
UNKNOWN = "unknown: app/m.onnx: whether this is the container that was checked; the record does not say"


@pytest.mark.parametrize(
    ("checked_as", "objections", "notes"),
    [
        ([SAME], [], []),
        ([{"renamed.onnx": "whole", "weights": "w", "renamed.onnx.json": "manifest"}], [], []),
        ([BARE, {"m.onnx": "other"}, SAME], [], []),
        ([{"m.onnx": "other", "weights": "w"}], [CHANGED.format("m.onnx")], []),
        ([{"m.onnx": "whole", "weights": "other"}], [CHANGED.format("m.onnx")], []),
        ([{"m.onnx": "whole", "weights": "other", "more": "w"}], [CHANGED.format("m.onnx")], []),
        ([{"m.zip": "archive", "m.zip/m.onnx": "whole", "m.zip/weights": "w"}], [], []),
        ([{"n.onnx": "other"}], [CHANGED.format("n.onnx")], []),
        ([BARE, {"m.onnx": "other"}], [CHANGED.format("m.onnx")], []),
        ([BARE], [], [WAS_BARE]),
        ([BARE, {"n.onnx": "other"}], [], [WAS_BARE]),
        ([{}], [], [UNKNOWN]),
        ([], ["app/m.onnx: context 'ctx': the record has no binary with these bytes"], []),
    ],
)
def test_a_container_counts_whole(checked_as, objections, notes):
    results = [accuracy(of=changed(NET, file_hashes=hashes)) for hashes in checked_as]
    found = standing(*results, pieces=[Piece("app/m.onnx", {"ctx": NET.sha256}, SAME)])
    assert (found.objections, found.notes) == (objections, notes)


def test_ops_that_no_check_runs_are_said():
    piece = Piece("", {"ctx": NET.sha256}, SAME, other_ops=2)
    found = standing(accuracy(of=changed(NET, file_hashes=SAME)), pieces=[piece])
    assert (found.objections, found.notes) == ([], ["warning: it has 2 ops outside QNN, which no check runs"])


def test_no_warning_is_lost_among_several_files():
    results = [plain_run(warnings=["warm"]), accuracy(), plain_run(OTHER, warnings=["clipped"]), accuracy(of=OTHER)]
    found = standing(*results, pieces=[bare(NET), bare(OTHER, "b.bin")])
    assert (found.objections, found.notes) == ([], ["warning: warm", "warning: clipped"])
