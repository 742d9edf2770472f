"""The vendor's error text, translated into cause and fix. Codes mislead, so text is matched first."""

import re
from dataclasses import dataclass

from ..errors import EmulatorLimit, InfrastructureError, LaunchError, QnnvalError, UsageError


@dataclass(frozen=True)
class Diagnosis:
    """A known failure: the regular expression that finds it in a log, its kind of error, its cause and its fix.

    `cause` and `fix` may hold the placeholders {skel} and {runtime}.
    """

    pattern: str
    error: type[QnnvalError]
    cause: str
    fix: str


UNMAPPED_LIBRARY = r"failed to map segment|couldn't map \"|Error loading shared library .*(not permitted|denied)"
"""A pattern for a library that could not be mapped into memory, as glibc, Android and musl say it."""

_KNOWN = (
    Diagnosis(
        r"No space left on device|Read-only file system|Disk quota exceeded",
        InfrastructureError,
        "the device's work folder is full or read-only",
        "Free some space, or set another workdir",
    ),
    Diagnosis(
        r"newer context binary on old SDK|(err|status|error:?) (5000|0x1388)\b",
        UsageError,
        "the runtime is older than the SDK that built the binary",
        "Use a runtime at least as new, or build again",
    ),
    Diagnosis(
        r"Request feature arch with value",
        UsageError,
        "the binary was built for another HTP architecture",
        "Build it for this device's SoC",
    ),
    Diagnosis(
        r"Request feature vtcm size",
        UsageError,
        "the binary needs more VTCM than the chip has",
        "Build it with a smaller vtcm_mb, and check graph_names in its HTP config",
    ),
    Diagnosis(
        r"Shared weights buffer isn't supported",
        EmulatorLimit,
        "the binary's graphs share weights, and this device cannot load such a context",
        "Check it on a board that can, or build it without weight sharing",
    ),
    Diagnosis(
        r"(Stub|Skel) lib id mismatch",
        InfrastructureError,
        "the stub or skel library comes from another SDK than libQnnHtp.so",
        "Use one SDK's libraries as a set, ahead of the image's own",
    ),
    Diagnosis(
        r"signature does not match",
        InfrastructureError,
        "an unsigned skel was loaded in a signed session",
        'Put the signed {skel} in extra_files, or set pd_session = "unsigned"',
    ),
    Diagnosis(
        r"No Snapdragon SOC detected|SoC model \(SnapdragonModel\) is unknown",
        InfrastructureError,
        "the runtime does not recognise this device's chip, so the SoC is probably newer than the runtime",
        "Set the device's runtime to an SDK that is newer than {runtime}",
    ),
    Diagnosis(
        UNMAPPED_LIBRARY,
        InfrastructureError,
        "a library could not be mapped into memory",
        "Move it if its folder is on a noexec mount, or else free some memory",
    ),
    Diagnosis(
        r"version .(GLIBC|GLIBCXX|CXXABI)_[\d.]+' not found",
        InfrastructureError,
        "the device's C or C++ library is older than the runtime needs",
        "Use a newer image, or a full SDK's libraries for this one. The onnxruntime-qnn wheel needs glibc 2.34 and "
        "GLIBCXX 3.4.29, as in Ubuntu 22.04",
    ),
    Diagnosis(
        r"libatomic\.so\.1: cannot open",
        InfrastructureError,
        "the device has no libatomic.so.1",
        "Install it (libatomic1 on Debian and Ubuntu), or name a copy in extra_files",
    ),
    Diagnosis(
        r'libcdsprpc\.so(: cannot open|" not found)',
        InfrastructureError,
        "libcdsprpc.so, the device's FastRPC library, was not found",
        "Install it, or add its folder to LD_LIBRARY_PATH in the device's env. If the device has only "
        "libcdsprpc.so.1, link libcdsprpc.so to that",
    ),
    Diagnosis(
        r"ModuleNotFoundError: No module named|future feature annotations is not defined",
        InfrastructureError,
        "the device's Python is too old, or lacks part of its standard library",
        "The builtin runner needs Python 3.8 or later, with ctypes, json and mmap. On Yocto, add python3-modules",
    ),
    Diagnosis(
        r"0x80000406|0x80000600|Unable to load Skel|Failed to load skel|outside ELF segment",
        InfrastructureError,
        "the DSP could not load {skel} or a library that it needs",
        "Check the device's soc and ADSP_LIBRARY_PATH; an automotive Android guest also needs the DSP's libc++.so.1 "
        "and libc++abi.so.1 as extra_files",
    ),
    Diagnosis(
        r"Unable to load Remote symbols",
        InfrastructureError,
        "the stub library or libcdsprpc.so did not load",
        "Add the folder that holds libcdsprpc.so to LD_LIBRARY_PATH in the device's env",
    ),
    Diagnosis(
        r"Failed to find available PD",
        UsageError,
        "the context does not fit the DSP's memory",
        "Use fewer graphs, or several partial twins that each expose fewer layers",
    ),
    Diagnosis(r"SSR detected", LaunchError, "the DSP crashed and restarted", "See the system log"),
    Diagnosis(r"Error code 30010", UsageError, "the file is not a valid context binary", "Check how it was copied"),
    Diagnosis(r"Unknown Key", UsageError, "a config key is misplaced, and was ignored", "Correct or remove that key"),
    Diagnosis(
        r"Unable to load backend|error while loading shared lib|CANNOT LINK EXECUTABLE|Exec format error|"
        r"not executable|Initialization failure|(log|backend)Create failed",
        InfrastructureError,
        "the runner or the backend library does not load on this device",
        "Check the device's target folder and LD_LIBRARY_PATH",
    ),
    Diagnosis(
        r"Device Creation failure|Transport layer setup failed|deviceCreate failed|\b14001\b",
        InfrastructureError,
        "no connection to the DSP could be made",
        "Check that {skel} is on the DSP's search path and, on Linux, that the user is in the fastrpc group",
    ),
    Diagnosis(
        r"only the HTP takes a power vote",
        UsageError,
        "perf_profile does not apply to this backend",
        "Remove it from the device",
    ),
    Diagnosis(
        r"power vote for \w+ was rejected",
        InfrastructureError,
        "the device did not take its perf_profile",
        'Try another, or "system_settings" to run at the clocks that the system chooses',
    ),
    Diagnosis(
        r"Create From Binary failure|contextCreateFromBinary failed",
        LaunchError,
        "the binary could not be loaded",
        "Check its SoC, VTCM and SDK release, and that the file is whole",
    ),
    Diagnosis(
        r"Graph Execution failure|graphExecute failed", LaunchError, "the graph failed to execute", "See the log"
    ),
)


def diagnose(log: str, hints: str = "") -> Diagnosis | None:
    """The first known failure that a log shows, or None.

    `hints` are lines that good runs may log too. They can sharpen the cause in `log`, but not change its kind.
    """
    for place, found in enumerate(_KNOWN):
        if re.search(found.pattern, log):
            for sharper in _KNOWN[:place]:
                if sharper.error is found.error and re.search(sharper.pattern, hints):
                    return sharper
            return found
    return None
