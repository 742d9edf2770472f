"""The generator path, against a stand-in that follows the vendor's pages, and against a real SDK where there is one."""

from pytest_qnnval.artifacts.manifest import Traffic
from pytest_qnnval.compile.estimate_text import parse_estimates


def test_the_estimate_format_of_the_vendors_page():
    labels = [
        "Input Fill",
        "Intermediate Fill",
        "Intermediate Spill",
        "Inter HTP Fill",
        "Inter HTP Spill",
        "Output Spill",
    ]
    text = (
        "Finalize Stats: Accelerator (finalize) time : 5 us Performance Estimates : Mode : Burst "
        "Simulated (Accelerator exec cycles) : 100 cycles "
        "Simulated (Accelerator exec cycles (lower estimate)) : 90 cycles "
        "Simulated (Accelerator exec cycles (upper estimate)) : 120 cycles Bandwidth Stats : HTP ID : 0 "
    ) + " ".join(f"{label} : {size} bytes" for size, label in enumerate(labels, 1))
    (estimate,) = parse_estimates(text)
    assert (estimate.cycles_lower, estimate.cycles, estimate.cycles_upper) == (90, 100, 120)
    assert estimate.traffic == (Traffic(0, 1, 2, 3, 4, 5, 6),)
    assert parse_estimates(text.partition("Performance")[0]) == []
