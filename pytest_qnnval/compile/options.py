"""The rules for build options, checked before compiling and confirmed afterwards."""

from collections.abc import Collection

from ..artifacts.info import BinaryInfo
from ..artifacts.manifest import BuildOptions
from ..config.socs import Soc
from ..errors import BuildError, UsageError


def _is_integer(value: object) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and not hasattr(value, "__len__")


def check_p(p: object, valid: Collection[int]) -> int:
    if not _is_integer(p):
        raise UsageError(
            f"P must be one whole number, not {p!r}. To try several, use the qnn_p_points marker or a sweep."
        )
    number = int(str(p))
    if number != 0 and number not in valid:
        raise UsageError(
            f"P={number} is not a valid P point, and the compiler may ignore it without a word. Valid: 0, "
            f"{', '.join(map(str, valid))}. If your SDK release has others, list them as p_points in devices.toml."
        )
    return number


def check_options(options: BuildOptions, soc: Soc) -> None:
    if not _is_integer(options.o) or options.o not in (1, 2, 3):
        raise UsageError(f"O must be 1, 2 or 3, not {options.o!r}.")
    if options.p and options.o != 3:
        raise UsageError(f"P={options.p} needs O=3, but this build has O={options.o}. P points exist only at O=3.")
    vtcm, threads = options.vtcm_mb, options.hvx_threads
    if vtcm is not None and not (_is_integer(vtcm) and 0 < vtcm <= soc.vtcm_mb):
        raise UsageError(
            f"vtcm_mb is {vtcm!r}, but it must be a whole number up to the {soc.vtcm_mb} MB of {soc.name}."
        )
    if threads is not None and not (_is_integer(threads) and 0 < threads <= 64):
        raise UsageError(f"hvx_threads must be a whole number from 1 to 64, not {threads!r}.")


def confirm_options(options: BuildOptions, info: BinaryInfo, what: str) -> None:
    """Options can be dropped in silence, so the finished binary has to show them wherever its format can."""
    if info.arch is None and info.soc_model is None and all(g.vtcm_mb is None for g in info.graphs):
        return
    for graph in info.graphs:
        read_back = {"soc_model": info.soc_model, "o": graph.o, "vtcm_mb": graph.vtcm_mb}
        for key, stated in read_back.items():
            if (asked := getattr(options, key)) is not None and stated != asked:
                raise BuildError(
                    f"The compiler ignored an option of {what}: {key} should be {asked}, but graph {graph.name!r} "
                    f"of the finished binary states {stated or 'none'}."
                )


def parse_p_list(text: str, valid: Collection[int]) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and len(word) < 10 for word in words):
        raise UsageError(f"P points are whole numbers with commas between them, such as 2,6,13, not {text!r}.")
    return list(dict.fromkeys(check_p(int(word), valid) for word in words))
