"""The public names explain themselves, and the manual quotes messages that exist."""

import inspect
import re

import pytest

import pytest_qnnval
from pytest_qnnval import Bench, Binary, Loop, Model
from tests.environment import ROOT
from tests.messages import messages

METHODS = [method for name, method in inspect.getmembers(Bench, inspect.isfunction) if not name.startswith("_")]


@pytest.mark.parametrize("public", [*METHODS, Model, Binary, Loop], ids=lambda public: public.__name__)
def test_help_explains_each_argument_and_gives_an_example(public):
    text = inspect.getdoc(public)
    for name in inspect.signature(public).parameters.keys() - {"self"}:
        assert re.search(rf"(?m)^ +{name}: \w*", text), name
    assert "Raises:" in text
    assert "Example:" in text
    assert inspect.isclass(public) or "Returns:" in text


@pytest.mark.parametrize("name", pytest_qnnval.__all__)
def test_a_public_name_is_in_the_api_reference(name):
    assert re.search(rf"(?m)^\.\. auto\w+:: pytest_qnnval[.\w]*\.{name}\b", (ROOT / "docs/api.md").read_text())


def test_troubleshooting_quotes_real_messages():
    quoted = re.findall(r"(?m)^\| `([^`]+)` \|", (ROOT / "docs/troubleshooting.md").read_text())
    assert quoted
    texts = "\n".join(message.text for message in messages())
    assert [words for words in quoted if words not in texts] == []
