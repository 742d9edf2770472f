"""Every kind of result that a record can hold, and the parts that they are made of."""

from .divergences import Divergence, Pair
from .kinds.closeness import Closeness, LayerDistance
from .kinds.comparison import Comparison
from .kinds.delegation import Delegation
from .kinds.footprint import Footprint
from .kinds.latency import Latency, Reading
from .kinds.metric import Metric
from .kinds.relative import Relative
from .kinds.run import Run
from .kinds.sweep import Point, Sweep
from .kinds.upgrade import Upgrade
from .result import BinaryFacts, Caption, Change, Golden, Hashed, Problem, Result, Setup, TwinGap, Waiver, WaiverUse

__all__ = [
    "AnyResult",
    "BinaryFacts",
    "Caption",
    "Change",
    "Closeness",
    "Comparison",
    "Delegation",
    "Divergence",
    "Footprint",
    "Golden",
    "Hashed",
    "Latency",
    "LayerDistance",
    "Metric",
    "Pair",
    "Point",
    "Problem",
    "Reading",
    "Relative",
    "Result",
    "Run",
    "Setup",
    "Sweep",
    "TwinGap",
    "Upgrade",
    "Waiver",
    "WaiverUse",
]

AnyResult = (
    Problem | Comparison | Latency | Relative | Sweep | Upgrade | Change | Closeness | Delegation | Metric | Footprint
)
