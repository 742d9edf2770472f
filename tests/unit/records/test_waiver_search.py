"""A search over pairs of records: a waiver accepts a change exactly when an SDK that it names is what changed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_qnnval.artifacts.tensors import TensorSpec
from pytest_qnnval.errors import Verdict
from pytest_qnnval.records import golden
from pytest_qnnval.records.diff import Differ
from pytest_qnnval.records.lookup import Stored
from pytest_qnnval.records.results import BinaryFacts, Golden, Waiver
from tests.results import PHONE, SETUP, changed, comparison, write_record


@dataclass(frozen=True)
class Sdk:
    text: str | None
    minor: int | None = None
    build: int | None = None


SDKS = [
    Sdk("v2.47.0.1", 47, 1),
    Sdk("v2.49.0.1", 49, 1),
    Sdk("v2.51.0.1", 51, 1),
    Sdk("v2.51.0.2", 51, 2),
    Sdk("v2.51.0", 51),
    Sdk("2.51.0.1_5", 51, 1),
    Sdk("custom"),
    Sdk(None),
]
RANGES = {"2.47": [47], "2.51.0": [51], "2.48..2.50": [49], "2.48..2.99": [49, 51], "2.0..2.99": [47, 49, 51]}
USUAL = {"model_sha256": "m", "p": 6, "o": 3, "vtcm_mb": 8, "hvx_threads": 4, "soc_model": 57, "extras_digest": ""}
OTHER = {"model_sha256": "n", "p": 0, "o": 2, "vtcm_mb": 4, "hvx_threads": 2, "soc_model": 52, "extras_digest": "x"}


@dataclass(frozen=True)
class Story:
    """What two runs were, and what the older record fails to say."""

    compilers: tuple[Sdk, Sdk]
    runtimes: tuple[Sdk, Sdk]
    also_changed: str | None
    unrecorded: str | None
    is_same_file: bool
    waived_sdk: str
    waived_model: str
    error: float


def mostly(usual, *others):
    return st.sampled_from([usual] * 2 * len(others) + list(others))


sdks = st.sampled_from(SDKS)
sdk_pairs = st.one_of(st.tuples(sdks, sdks), sdks.map(lambda sdk: (sdk, sdk)), st.just((SDKS[0], SDKS[2])))
stories = st.builds(
    Story,
    compilers=sdk_pairs,
    runtimes=sdk_pairs,
    also_changed=mostly(None, *OTHER, "converter", "inputs", "device"),
    unrecorded=mostly(None, *USUAL),
    is_same_file=st.booleans(),
    waived_sdk=st.sampled_from(list(RANGES)),
    waived_model=mostly("net", "n*", "other"),
    error=mostly(0.001, 0.5),
)


def known_to_differ(old, new):
    if old.minor is None or new.minor is None:
        return False
    return old.minor != new.minor or (None not in (old.build, new.build) and old.build != new.build)


def has_one_binary(story):
    return story.is_same_file and story.compilers[0] == story.compilers[1] and story.also_changed is None


def may_be_waived(story):
    is_recompiled = known_to_differ(*story.compilers)
    if known_to_differ(*story.runtimes):
        new_sdk = story.runtimes[1]
    elif is_recompiled:
        new_sdk = story.compilers[1]
    else:
        return False
    if story.also_changed == "converter":
        if not is_recompiled:
            return False
    elif story.also_changed not in (None, story.unrecorded):
        return False
    if story.unrecorded == "model_sha256" and not (is_recompiled or has_one_binary(story)):
        return False
    return new_sdk.minor in RANGES[story.waived_sdk] and story.waived_model != "other" and story.error < 0.01


def stored(name, values, facts, setup, device):
    Path(name).mkdir(exist_ok=True)
    values.astype(np.float32).tofile("tensor")
    digest = golden.keep(Path(name), Path("tensor"))
    kept = {"outputs": {"y": Golden(TensorSpec("y", "float32", values.shape), [digest])}}
    result = comparison({}, binary=facts, setup=setup, hashes={"outputs": {"y": digest}}, golden=kept)
    return Stored.at(Path(write_record(f"{name}/record.json", {"t": result}, device)))


def records_of(story):
    facts = BinaryFacts(model="net", sha256="a", graph="net", converter="1", **USUAL)
    before = changed(facts, sdk_build=story.compilers[0].text)
    after = changed(facts, sdk_build=story.compilers[1].text, sha256="a" if has_one_binary(story) else "b")
    setups = [changed(SETUP, runtime_build=sdk.text) for sdk in story.runtimes]
    device = changed(PHONE, soc_model=52) if story.also_changed == "device" else PHONE
    if story.unrecorded in USUAL:
        before = changed(before, **{story.unrecorded: None})
    if story.also_changed in OTHER:
        after = changed(after, **{story.also_changed: OTHER[story.also_changed]})
    if story.also_changed == "converter":
        after = changed(after, converter="2")
    if story.also_changed == "inputs":
        setups[1] = changed(setups[1], inputs_digest="other")
    values = np.arange(1.0, 9.0)
    old = stored("old", values, before, setups[0], PHONE)
    return old, stored("new", values * (1 + story.error), after, setups[1], device)


@settings(max_examples=600)
@given(stories)
def test_a_waiver_accepts_a_change_exactly_when_an_sdk_that_it_names_made_it(story):
    old, new = records_of(story)
    waiver = Waiver(model=story.waived_model, sdk=story.waived_sdk, reason="rounding", min_sqnr_db=40)
    (change,) = Differ(old, new, [waiver]).apply(new.record.tests[0])
    assert (change.verdict is Verdict.PASS) == may_be_waived(story)
    if change.verdict is Verdict.FAIL and story.waived_model != "other":
        assert [use.state in ("lapsed", "exceeded") for use in change.waivers] == [True]
    if change.verdict is Verdict.PASS:
        assert bool(change.warnings) == (story.unrecorded == "model_sha256" and not has_one_binary(story))


@settings(max_examples=200)
@given(stories)
def test_a_waiver_is_suggested_only_where_it_would_apply(story):
    old, new = records_of(story)
    (change,) = Differ(old, new, []).apply(new.record.tests[0])
    any_waiver = Story(**{**vars(story), "waived_sdk": "2.0..2.99", "waived_model": "net", "error": 0.001})
    assert ("[[waiver]]" in str(change)) == may_be_waived(any_waiver)
