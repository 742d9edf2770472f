import inspect

import pytest

import pytest_qnnval


@pytest.mark.parametrize("name", [name for name in pytest_qnnval.__all__ if name != "Inputs"])
def test_each_class_and_method_says_what_it_is(name):
    exported = getattr(pytest_qnnval, name)
    assert vars(exported).get("__doc__")
    if name == "Bench":
        assert all(member.__doc__ for key, member in inspect.getmembers(exported) if not key.startswith("_"))


def test_another_name_is_refused():
    with pytest.raises(AttributeError, match="Modle"):
        pytest_qnnval.Modle  # noqa: B018
