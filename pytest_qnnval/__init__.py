"""On-device model validation for Qualcomm NPUs.

Declare a `Model`, and ask for the `qnn` fixture in a test. The fixture is a `Bench`, whose methods are the checks.
"""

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
        """Import a public name on first use. pytest imports this package in every project, so it has to be light."""
        import importlib

        if name in __all__:
            for module_name in ("errors", "artifacts.declarations", "records.results", "session.bench"):
                module = importlib.import_module(f"{__name__}.{module_name}")
                if name in vars(module):
                    return vars(module)[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
