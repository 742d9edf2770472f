"""Evidence belongs to bytes: only a check that a passing test asked for, and that ran them, vouches for them."""

import pytest

from pytest_qnnval.records.evidence import Evidence, unchecked_graphs
from pytest_qnnval.records.results import Waiver, WaiverUse
from tests.entries import (
    BASE,
    EMULATOR,
    ERROR,
    FAIL,
    NET,
    NOT_JUDGED,
    OTHER,
    PASS,
    accuracy,
    crash,
    entry,
    estimate,
    plain_run,
    record,
    timing,
    upgrade,
)
from tests.results import PHONE, changed


def mention_in(test):
    (mention,) = Evidence(record(test)).mentions[NET.sha256]
    return mention


@pytest.mark.parametrize(
    ("test", "verdict", "why_no_pass"),
    [
        (entry(accuracy()), PASS, None),
        (entry(upgrade(), test="qnnval upgrade"), PASS, None),
        (entry(upgrade()), NOT_JUDGED, "no test asked for that check, which shows only that two SDKs agree"),
        (entry(estimate()), NOT_JUDGED, "that check does not run it"),
        (entry(accuracy(), verdict=ERROR), NOT_JUDGED, "that test did not pass"),
        (entry(accuracy(), verdict=NOT_JUDGED), NOT_JUDGED, "that test did not pass"),
        (entry(plain_run()), NOT_JUDGED, None),
    ],
)
def test_what_vouches_for_a_binary(test, verdict, why_no_pass):
    mention = mention_in(test)
    assert (mention.verdict, mention.why_no_pass) == (verdict, why_no_pass)
    assert Evidence(record(test)).passes(NET.sha256) == ([mention] if verdict is PASS else [])


@pytest.mark.parametrize("failure", [accuracy(FAIL, asserted=False), estimate(FAIL), crash(), upgrade(FAIL)])
@pytest.mark.parametrize("verdict", [PASS, FAIL])
def test_a_failure_stands_against_its_own_bytes_whatever_became_of_its_test(failure, verdict):
    evidence = Evidence(record(entry(failure, verdict=verdict), entry(accuracy(of=OTHER))))
    verdicts = {sha256: [each.verdict for each in mentions] for sha256, mentions in evidence.mentions.items()}
    assert verdicts == {NET.sha256: [FAIL], OTHER.sha256: [PASS]}


@pytest.mark.parametrize(
    ("result", "device", "place"),
    [
        (timing(), changed(PHONE, name="pool"), "phone (SM8650, hardware, runtime 2.51.0)"),
        (timing(), EMULATOR, "emulator (SM8650, emulated, runtime 2.51.0)"),
        (timing(), changed(PHONE, emulated=None), "phone (SM8650, not run on it, runtime 2.51.0)"),
        (changed(estimate(), setup=None), PHONE, "phone (SM8650, not run on it)"),
    ],
)
def test_only_what_ran_on_a_real_device_is_called_hardware(result, device, place):
    mention = mention_in(entry(result, device=device))
    assert mention.is_on_hardware is ("hardware" in place)
    assert str(mention) == f"{mention.verdict.label.lower()}: latency of net P=6 on {place}, in test_a"


def test_every_caveat_travels_with_its_pass_once():
    waived = WaiverUse(Waiver(model="net", sdk="2.51", reason="ticket", max_ulps=1), "applied", "1 of 1")
    result = accuracy(warnings=["warm"], waivers=[waived])
    result.mark_hollow("constant")
    mention = mention_in(entry(result))
    assert mention.caveats == ["warning: hollow pass: constant", "warning: warm", str(waived)]
    assert str(mention).split("\n  ")[1:] == mention.caveats


def test_a_record_knows_its_binaries_with_their_baselines_twins_and_files():
    net = changed(NET, twins=("twin",), file_hashes={"net.onnx": "container"})
    base = changed(BASE, twins=("base twin",), file_hashes={"base.bin.json": "manifest"})
    evidence = Evidence(record(entry(accuracy(of=net, baseline=base), timing(of=net))))
    assert (evidence.baselines, evidence.twins) == ([base], {"twin": net, "base twin": base})
    assert evidence.file_hashes == {"container", "manifest"}
    assert all(map(evidence.knows, [NET.sha256, BASE.sha256, "twin", "base twin"]))
    assert not any(map(evidence.knows, [OTHER.sha256, "container"]))
    assert evidence.passes(BASE.sha256) == []


@pytest.mark.parametrize(("checked", "left"), [("a", "bc"), ("ca", "b"), ("abc", "")])
def test_a_pass_covers_only_its_own_graph(checked, left):
    results = [accuracy(of=changed(NET, graph=graph, graphs=("a", "b", "c"))) for graph in checked]
    passes = Evidence(record(entry(*results))).passes(NET.sha256)
    assert unchecked_graphs(passes, passes[0].binary.graphs) == list(left)
