"""From the real SDK 2.47 to the real SDK of the installed wheel."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from pytest_qnnval import Model
from pytest_qnnval.backends.shipped import recipe_like
from pytest_qnnval.config.sdk import Sdk
from pytest_qnnval.errors import UsageError
from testbed import models
from tests.environment import DIGIT_INPUTS, DIGITS, older_sdk
from tests.harness import last_record

WAIVER = '[[waiver]]\nmodel = "block"\nlayers = "*"\nsdk = "{sdk}"\nmin_sqnr_db = {db}\nreason = "fp16 rounding"\n'


@pytest.fixture
def block(digits):
    np.save("x.npy", np.random.default_rng(1).normal(size=(1, 128, 256)))
    return models.transformer_block("block.onnx", dtype=np.float32)  # which the HTP computes in fp16


def upgrade(qnnval, model, inputs, *options):
    done = qnnval("upgrade", model, "--from", older_sdk("2.47"), "--inputs", inputs, *options)
    return done, last_record(Path.cwd()).tests[0].checks


def waive(sdk="2.48..2.99", db=40):
    Path("devices.toml").write_text('waivers = "waivers.toml"')
    Path("waivers.toml").write_text(WAIVER.format(sdk=sdk, db=db))


def test_a_quantized_cnn_is_unchanged_and_its_p_and_budget_are_checked_again(qnnval, digits):
    done, checks = upgrade(qnnval, DIGITS, DIGIT_INPUTS, "--p", 6, "--max-ddr-mb", 1)
    assert done.status == 0
    assert "unchanged, 15 of 15 layers" in done.out
    assert [check.kind for check in checks] == ["upgrade", "bit_accuracy", "latency"]
    assert checks[0].runtime.binary.sdk_build.startswith("v2.47")


def test_a_shipped_binary_of_another_model_is_refused(qnnval, block):
    assert qnnval("build", DIGITS, "-o", "other.bin").status == 0
    done, _ = upgrade(qnnval, block, "x.npy", "--shipped", "other.bin", "--outputs-only")
    assert (done.status, "not a build of this model" in done.err) == (2, True)


def test_through_names_the_first_release_that_changes_a_model(qnnval, block):
    through = f"{older_sdk('2.50')},{older_sdk('2.47')}"
    done, (result,) = upgrade(qnnval, block, "x.npy", "--outputs-only", "--through", through)
    assert [step.to_sdk[:5] for step in result.releases] == ["v2.50", "v2.51"]
    first = next(step for step in result.releases if step.changed_by)
    release = first.to_sdk[1:].rpartition(".")[0]
    assert f"the first release that changes the model is {release}, by its {first.changed_by[0]}" in done.out
    refused = qnnval("upgrade", block, "--from", older_sdk("2.50"), "--through", older_sdk("2.47"))
    assert (refused.status, "which is older than the 2.50" in refused.err) == (2, True)


def test_an_fp16_block_changes_from_the_layer_whose_bytes_first_differ(qnnval, bench, block):
    done, (result,) = upgrade(qnnval, block, "x.npy")
    assert done.status == 1
    assert "changed by the runtime and the compiler" in done.out

    def layers(build_sdk, runtime):
        qnn = bench(f'[devices.a]\ntransport = "local"\nsoc = 52\n{runtime}', sdk=build_sdk)
        (tensors,) = qnn.run(qnn.build(Model(block)).layers[0], inputs="x.npy")
        qnn.test_run.close()
        return {name: array.tobytes() for name, array in tensors.items()}

    old = older_sdk("2.47")
    newest = f'runtime = "{Sdk.of_wheel().root}"'
    old_on_old, old_on_new, new_on_new = layers(old, ""), layers(old, newest), layers(None, "")
    for share, before, after in ((result.runtime, old_on_old, old_on_new), (result.compiler, old_on_new, new_on_new)):
        changed = [name for name in before if before[name] != after[name]]
        assert [d.layer for d in share.divergences if d.pair == "layers"] == changed
    first = next(name for name in old_on_old if old_on_old[name] != new_on_new[name])
    assert f"starting at {first!r}" in done.out


def test_a_change_in_the_binary_alone_is_the_compilers(qnnval, digits):
    shipped = models.edited_digits("shipped.onnx", "/down/down.0/Conv")
    qnnval("build", shipped, "-o", "shipped.bin", "--sdk", older_sdk("2.47"), "--p", 6, "--layers")
    done, (result, pinned) = upgrade(qnnval, DIGITS, DIGIT_INPUTS, "--shipped", "shipped.bin")
    assert "changed by the compiler, starting at '_Relu_1_output_0_QuantizeLinear'" in done.out
    assert (result.runtime.verdict, pinned.binary.p) == ("pass", 6)


def test_a_shipped_binary_without_a_twin_borrows_one_only_from_an_identical_rebuild(qnnval, digits):
    qnnval("build", DIGITS, "-o", "shipped.bin", "--sdk", older_sdk("2.47"), "--p", 6)
    assert upgrade(qnnval, DIGITS, DIGIT_INPUTS, "--shipped", "shipped.bin")[0].status == 0
    assert "has no twin" in upgrade(qnnval, DIGITS, DIGIT_INPUTS, "--shipped", "shipped.bin", "--p", 13)[0].refusal()


def test_layers_on_one_side_only_are_listed(qnnval, digits):
    qnnval("build", DIGITS, "-o", "shipped.bin", "--sdk", older_sdk("2.47"), "--layers", "*block*")
    done, _ = upgrade(qnnval, DIGITS, DIGIT_INPUTS, "--shipped", "shipped.bin")
    assert done.status == 0
    assert "only in the new build: image_QuantizeLinear_Output" in done.out


@pytest.mark.parametrize(
    ("sdk", "db", "status", "state"),
    [("2.48..2.99", 40, 0, "applied"), ("2.48..2.50", 40, 1, "lapsed"), ("2.48-2.99", 290, 1, "exceeded")],
)
@pytest.mark.thorough(but_every=3)
def test_a_waiver_holds_within_its_range_and_tolerance(qnnval, block, sdk, db, status, state):
    waive(sdk, db)
    done, _ = upgrade(qnnval, block, "x.npy")
    assert done.status == status
    assert f"waiver {state}" in done.out


@pytest.mark.parametrize(
    ("edited", "options", "obstacle"),
    [(True, (), "the model file changed too"), (False, ("--vtcm-mb", 4), "the VTCM size changed too")],
)
@pytest.mark.thorough(but_every=2)
def test_a_waiver_accepts_nothing_if_the_shipped_binary_differs_in_more(qnnval, block, edited, options, obstacle):
    qnnval("build", block, "-o", "shipped.bin", "--sdk", older_sdk("2.47"), "--layers", "--vtcm-mb", 8)
    waive()
    assert upgrade(qnnval, block, "x.npy", "--shipped", "shipped.bin")[0].status == 0
    if edited:
        model = onnx.load(block)
        weights = max(model.graph.initializer, key=lambda tensor: tensor.ByteSize())
        weights.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights) * 1.001, weights.name))
        onnx.save(model, block)
    done, _ = upgrade(qnnval, block, "x.npy", "--shipped", "shipped.bin", *options)
    assert done.status == 1
    assert f"it does not apply, because {obstacle}" in done.out
    assert "[[waiver]]" not in done.out


def test_a_failed_upgrade_prints_the_waiver_that_accepts_it(qnnval, block):
    np.save("x.npy", np.random.default_rng(1).normal(size=(2, 128, 256)))
    printed = upgrade(qnnval, block, "x.npy")[0].out
    assert "fp16 steps" in printed
    waiver = re.search(r"(?s)\[\[waiver]].*?reason = ", printed)[0]
    waive()
    Path("waivers.toml").write_text(f'{waiver}"top-1 holds"')
    assert upgrade(qnnval, block, "x.npy")[0].status == 0


def test_the_same_sdk_twice_is_no_upgrade(qnnval, digits):
    assert "no upgrade to check" in upgrade(qnnval, DIGITS, DIGIT_INPUTS, "--to", older_sdk("2.47"))[0].refusal()


def test_each_graph_and_each_set_of_inputs_is_compared(bench, digits):
    qnn = bench(upgrade_from=Sdk.at(older_sdk("2.47")))
    binary = qnn.build(Model([models.float_cnn("other.onnx"), DIGITS], inputs="random"), layers=False)
    for binary.graph in ("other", "digits", "digits"):
        qnn.run(binary)
    for level in (0, 1):
        qnn.run(binary, inputs={"image": np.full((8, 8), level)})
    upgrades = [result for result in qnn.test_run.results if result.kind == "upgrade"]
    assert [result.binary.graph for result in upgrades] == ["other", "digits", "digits", "digits"]
    assert len({result.setup.inputs_digest for result in upgrades}) == 4


@pytest.mark.parametrize("method", ["compare", "measure", "sweep"])
def test_methods_that_judge_nothing_themselves_are_compared_too(bench, digits, method):
    qnn = bench(upgrade_from=Sdk.at(older_sdk("2.47")))
    if method == "sweep":
        qnn.sweep(digits, p=[6])
    else:
        getattr(qnn, method)(qnn.build(digits, p=6))
    assert [result.verdict for result in qnn.test_run.results if result.kind == "upgrade"] == ["pass"]


def test_the_graph_option_applies_to_the_builds(qnnval, digits):
    assert "has no graph 'digit'" in upgrade(qnnval, DIGITS, DIGIT_INPUTS, "--graph", "digit")[0].refusal()


def test_a_whole_suite(project):
    pytester = project(
        """
        @pytest.mark.parametrize("model", [digits, Model("block.onnx", inputs="x.npy")], ids=["digits", "block"])
        def test_accurate(qnn, model):
            qnn.assert_bit_accurate(qnn.build(model, p=6))
        """
    )
    np.save("x.npy", np.random.default_rng(1).normal(size=(1, 128, 256)))
    models.transformer_block("block.onnx")
    result = pytester.runpytest_subprocess(f"--qnn-upgrade-from={older_sdk('2.47')}")
    result.assert_outcomes(passed=1, failed=1)
    verdicts = [[(check.kind, check.verdict) for check in entry.checks] for entry in last_record(pytester.path).tests]
    assert verdicts == [
        [("upgrade", "pass"), ("bit_accuracy", "pass")],
        [("upgrade", "fail"), ("bit_accuracy", "pass")],
    ]


def test_records_of_two_sdks_are_diffed_without_either(qnnval, block, monkeypatch):
    for name, sdk in (("old", ["--sdk", older_sdk("2.47")]), ("new", [])):
        for p in (0, 6):
            qnnval("build", block, "-o", f"p{p}.bin", "--p", p, "--layers", *sdk)
        assert (
            qnnval("compare", "p0.bin", "p6.bin", "--inputs", "x.npy", "--keep-golden", "--results", name, *sdk).status
            == 0
        )
    monkeypatch.setenv("QNN_SDK_ROOT", "/nowhere")
    changed = qnnval("diff", "old", "new", "--json")
    first = json.loads(changed.out)["tests"][0]["checks"][-1]["divergences"][0]
    assert (changed.status, first["difference"]["unit"]) == (1, "ulp")
    waive()
    assert qnnval("diff", "old", "new").status == 0
    for file in Path("old/golden").iterdir():
        file.write_bytes(bytes(file.stat().st_size))
    assert "kept golden tensors" in qnnval("diff", "old", "new").out


@pytest.fixture
def rebuild(qnnval, emulator):
    """The options and warnings of the rebuild of a binary that was shipped with the given options."""

    def plan(options, p=None, manifest=True, **model):
        assert qnnval("build", DIGITS, "-o", "shipped.bin", *options).status == 0
        if not manifest:
            Path("shipped.bin.json").unlink()
        context = emulator.test_run.context
        recipe, warnings = recipe_like(context.load("shipped.bin"), Model(DIGITS, **model), p, False)
        return (recipe.p, recipe.o, recipe.model.vtcm_mb, recipe.model.hvx_threads), " ".join(warnings)

    return plan


LEAN = ("--o", 2, "--vtcm-mb", 2, "--hvx-threads", 2)


def test_a_shipped_binary_is_rebuilt_with_its_own_options(qnnval, digits):
    qnnval("build", DIGITS, "-o", "shipped.bin", "--sdk", older_sdk("2.47"), *LEAN)
    options = ("--shipped", "shipped.bin", "--outputs-only", "--vtcm-mb", 4)
    done, (result,) = upgrade(qnnval, DIGITS, DIGIT_INPUTS, *options)
    assert (result.binary.o, result.binary.vtcm_mb, result.binary.hvx_threads) == (2, 4, 2)
    assert "shipped.bin has vtcm_mb=2 and its rebuild has vtcm_mb=4" in done.out


def test_shipped_options_come_from_the_manifest_or_else_the_binary(rebuild):
    assert rebuild(LEAN) == ((0, 2, 2, 2), "")
    options, warnings = rebuild(LEAN, p=6)
    assert options == (6, 3, 2, 2)
    assert "P=0 and its rebuild has P=6" in warnings
    assert "O=2 and its rebuild has O=3" in warnings
    options, warnings = rebuild(LEAN, p=0, manifest=False)
    assert options == (0, 2, 2, 2)
    assert "has no manifest" in warnings


def test_a_shipped_binary_needs_its_soc_and_its_config_again(rebuild):
    with pytest.raises(UsageError, match=r"built for SM8650.*SA8650"):
        rebuild(["--soc", "SM8650"])
    Path("htp.json").write_text('{"graphs": [{"graph_names": ["digits"], "vtcm_mb": 4}]}')
    with pytest.raises(UsageError, match="Give them again with --htp-config"):
        rebuild(["--htp-config", "htp.json"])
    assert rebuild(["--htp-config", "htp.json"], htp_config="htp.json") == ((0, 3, 4, None), "")
    assert "not built with this HTP config" in rebuild(LEAN, htp_config="htp.json")[1]
