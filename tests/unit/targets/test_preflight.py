"""What boards call their SoC, in the forms of public property lists and of Linux's device trees."""

from types import SimpleNamespace

import pytest

from pytest_qnnval.config.device import DeviceConfig
from pytest_qnnval.errors import UsageError
from pytest_qnnval.targets.preflight import check_soc


def check(soc, reported):
    check_soc(DeviceConfig(name="d", transport="ssh", soc=soc), SimpleNamespace(emulated=False, reported_soc=reported))


@pytest.mark.parametrize(
    ("soc", "reported"),
    [
        ("SM8750", "SM8750 aarch64"),
        ("SM8850", "SM8850 aarch64"),
        ("SXR2230P", "SXR2230P aarch64"),
        ("QCS9075", "qcom,lemans-evk qcom,qcs9100 qcom,sa8775p aarch64"),
        ("SA8775", "qcom,qcs9100-ride-r3 qcom,qcs9100 qcom,sa8775p aarch64"),
    ],
)
def test_a_board_passes_for_its_own_soc_only(soc, reported):
    check(soc, reported)
    with pytest.raises(UsageError, match="configured as SM8450, but it reports"):
        check("SM8450", reported)
