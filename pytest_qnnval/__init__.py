"""On-device model validation for Qualcomm NPUs."""

from typing import TYPE_CHECKING

__all__ = [
    "Bench",
    "Binary",
    "CheckFailed",
    "Closeness",
    "Comparison",
    "Delegation",
    "Device",
    "Footprint",
    "InfrastructureError",
    "Inputs",
    "Latency",
    "Loop",
    "Metric",
    "Model",
    "QnnvalError",
    "Relative",
    "Sweep",
    "UsageError",
    "Verdict",
]

if TYPE_CHECKING:
    from .artifacts.declarations import Binary, Inputs, Model
    from .artifacts.loops import Loop
    from .errors import CheckFailed, InfrastructureError, QnnvalError, UsageError, Verdict
    from .records.results import Closeness, Comparison, Delegation, Footprint, Latency, Metric, Relative, Sweep
    from .session.bench import Bench, Device
else:
    # Hidden from type checkers, which would otherwise accept any name.
    def __getattr__(name: str) -> object:
        """pytest imports this package in every project, so nothing loads until it is asked for."""
        import importlib

        for module in (
            ("errors", "artifacts.declarations", "records.results", "session.bench") if name in __all__ else ()
        ):
            if found := vars(importlib.import_module(f"{__name__}.{module}")).get(name):
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
