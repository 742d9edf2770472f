"""On-device model validation for Qualcomm NPUs."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .artifacts.declarations import Binary, Model

__all__ = ["Binary", "Model"]


def __getattr__(name: str) -> object:
    # pytest imports this package in every project, so nothing loads until it is asked for.
    if name in __all__:
        from .artifacts import declarations

        return getattr(declarations, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
