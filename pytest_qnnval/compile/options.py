"""The rules for build options, checked before compiling and confirmed afterwards."""

from ..artifacts.info import BinaryInfo
from ..artifacts.manifest import BuildOptions
from ..config.socs import Soc, soc_by_model
from ..errors import BuildError, UsageError
from ..scalars import is_integer

_FIRST_ARCH_THAT_SHARES = 73  # by the vendor's manual; the compiler also builds such a binary for older ones


def check_options(options: BuildOptions, soc: Soc) -> None:
    """Refuse options that are out of range, or that do not go together or with this SoC."""
    if not is_integer(options.o) or options.o not in (1, 2, 3):
        raise UsageError(f"O must be 1, 2 or 3, not {options.o!r}.")
    if options.p and options.o != 3:
        raise UsageError(f"P={options.p} needs O=3, but this build has O={options.o}. P points exist only at O=3.")
    if options.shares_weights and soc.arch < _FIRST_ARCH_THAT_SHARES:
        raise UsageError(
            f"share_weights needs HTP v{_FIRST_ARCH_THAT_SHARES} or later, and {soc.name} has v{soc.arch}. "
            "Leave it out for this SoC."
        )
    vtcm, threads = options.vtcm_mb, options.hvx_threads
    if vtcm is not None and not (is_integer(vtcm) and 0 < vtcm <= soc.vtcm_mb):
        raise UsageError(
            f"vtcm_mb is {vtcm!r}, but it must be a whole number up to the {soc.vtcm_mb} MB of {soc.name}."
        )
    if threads is not None and not (is_integer(threads) and 0 < threads <= 64):
        raise UsageError(f"hvx_threads must be a whole number from 1 to 64, not {threads!r}.")


def confirm_arch(soc: Soc, info: BinaryInfo) -> None:
    """Refuse a SoC that devices.toml describes with another arch than the compiler built for.

    The compiler goes by `soc_model` alone.
    """
    if soc_by_model(soc.model) is None and info.arch not in (None, soc.arch):
        raise UsageError(f"The device's soc has arch v{soc.arch}, but the compiler builds {soc.name} for v{info.arch}.")


def confirm_sharing(options: BuildOptions, info: BinaryInfo, what: str) -> None:
    """Refuse a binary that was to share weights, and states that it shares none.

    A compiler that cannot share weights builds without. An older binary does not state what it shares.
    """
    if not options.shares_weights:
        return
    if len(info.graphs) == 1:
        raise UsageError(f"share_weights needs several graphs, and {what} has only {info.graphs[0].name!r}.")
    if all(graph.shared_weights_bytes == 0 for graph in info.graphs):
        raise UsageError(
            f"share_weights had no effect on {what}: the binary states that nothing is shared. Its graphs have no "
            "weights in common, or this SDK cannot share them for this SoC. Leave it out."
        )


def reduced_options(options: BuildOptions, info: BinaryInfo) -> list[str]:
    """Notices that the compiler lowered `hvx_threads` to what the SoC has, which it does not say itself."""
    asked = options.hvx_threads
    if not asked:
        return []
    stated = {graph.hvx_threads for graph in info.graphs}
    return [f"hvx_threads is {asked}, but the binary states {count}" for count in stated if count and count != asked]


def confirm_options(options: BuildOptions, info: BinaryInfo, what: str) -> None:
    """Raise `BuildError` unless the finished binary states the SoC, O and VTCM that were asked for.

    Options can be dropped in silence. A binary whose format cannot show them is let through.
    """
    if info.arch is None and info.soc_model is None and all(graph.vtcm_mb is None for graph in info.graphs):
        return
    for graph in info.graphs:
        read_back = {"soc_model": info.soc_model, "o": graph.o, "vtcm_mb": graph.vtcm_mb}
        for key, stated in read_back.items():
            asked = getattr(options, key)
            if asked is not None and stated != asked:
                raise BuildError(
                    f"The compiler ignored an option of {what}: {key} should be {asked}, but graph {graph.name!r} "
                    f"of the finished binary states {stated or 'none'}."
                )
