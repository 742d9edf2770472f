import pytest

from pytest_qnnval import UsageError
from pytest_qnnval.config.per_device import for_device
from pytest_qnnval.config.settings import Settings
from pytest_qnnval.config.socs import Soc, find_soc


def settings_with(folder, *socs, more=""):
    tables = (f'[devices.d{n}]\ntransport = "local"\nsoc = {soc}\n{more}\n' for n, soc in enumerate(socs))
    (folder / "devices.toml").write_text("".join(tables))
    return Settings(None, folder)


@pytest.mark.parametrize("written", ["SXR2230P", "sxr2230", 53])
def test_a_trailing_p_does_not_matter(written):
    assert find_soc(written) == Soc("SXR2230P", 53, 69, 8)


def test_an_unknown_soc_is_told_how_to_describe_itself():
    with pytest.raises(UsageError, match=r"soc = \{ model = 70"):
        find_soc(999)


@pytest.mark.parametrize("arch", ['"v89"', '"V89"', "89"])
def test_a_described_soc(tmp_path, arch):
    device = settings_with(tmp_path, f"{{ model = 999, arch = {arch}, vtcm_mb = 32 }}").device("d0")
    assert device.chip == Soc("soc_model 999", 999, 89, 32)
    assert for_device({"SM8650": 1, 999: 2}, device, "a budget") == 2


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ('model = 999, arch = "v73"', "missing required field `vtcm_mb`"),
        ('model = 999, arch = "v73", vtcm = 4', "Did you mean 'vtcm_mb'"),
        ('model = 999, arch = "v66", vtcm_mb = 4', "HTP version"),
        ('model = 999, arch = "v73", vtcm_mb = 0', "vtcm_mb"),
        ('model = 70, arch = "v75", vtcm_mb = 4', r"SM7675 \(soc_model 70\) has v73"),
    ],
)
def test_a_wrong_description(tmp_path, facts, message):
    with pytest.raises(UsageError, match=f"Device 'd0'.*{message}"):
        settings_with(tmp_path, f"{{ {facts} }}").device("d0")


def test_a_pool_compares_all_facts(tmp_path):
    described = '{{ model = 70, arch = "v73", vtcm_mb = {} }}'.format
    assert len(settings_with(tmp_path, '"SM7675"', described(4), more='pool = "p"').select()) == 1
    with pytest.raises(UsageError, match=r"soc differs.*2 MB"):
        settings_with(tmp_path, '"SM7675"', described(2), more='pool = "p"').select()


@pytest.mark.parametrize(("name", "other"), [("QCS7790", "SM7750"), ("QCS8750", "SM8750"), ("SC8340XP", "SC8380XP")])
def test_a_chip_may_report_itself_by_another_name(name, other):
    assert find_soc(name).has_model(find_soc(other).model)
    assert find_soc(find_soc(name).model).name == other
