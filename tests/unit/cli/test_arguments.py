import pytest

from pytest_qnnval.cli.arguments import parser


@pytest.mark.parametrize(
    "line",
    [
        "verify a.bin --record failed --record passed",
        "accuracy a.bin --reference failed --reference passed",
        "measure a.bin --baseline failed --baseline passed",
        "reduce results -o cut --test failed --test passed",
    ],
)
def test_a_second_record_or_reference_never_replaces_the_first(line, capsys):
    with pytest.raises(SystemExit, match="2"):
        parser().parse_args(line.split())
    assert "once for 'failed' and once for 'passed'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ("--p 6 --p 13", "qnnval: warning: --p is given twice, so '6' is ignored.\n"),
        ("--p 13 --p 13", ""),
        ("--inputs a --inputs b --p 13", ""),
    ],
)
def test_an_overridden_option_is_named(options, warning, capsys):
    assert parser().parse_args(f"sweep net.onnx {options}".split()).p == "13"
    assert capsys.readouterr().err == warning
