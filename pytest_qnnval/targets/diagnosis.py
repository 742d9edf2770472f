"""The vendor's error text, translated into cause and fix. Codes mislead, so text is matched first."""

import re
from dataclasses import dataclass

from ..errors import InfrastructureError, LaunchError, QnnvalError, UsageError


@dataclass(frozen=True)
class Diagnosis:
    pattern: str
    error: type[QnnvalError]
    cause: str
    fix: str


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
        r"(Stub|Skel) lib id mismatch",
        InfrastructureError,
        "the stub or skel library comes from another SDK than libQnnHtp.so",
        "Use one SDK's libraries as a set, ahead of the image's own",
    ),
    Diagnosis(
        r"signature does not match",
        InfrastructureError,
        "an unsigned skel was loaded in a signed session",
        'Set pd_session = "unsigned"',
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
        r"not executable|Initialization failure",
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
        r"Create From Binary failure|contextCreateFromBinary failed",
        LaunchError,
        "the binary could not be loaded",
        "Check its SoC, VTCM and SDK release, and that the file is whole",
    ),
    Diagnosis(
        r"Graph Execution failure|graphExecute failed", LaunchError, "the graph failed to execute", "See the log"
    ),
)


def diagnose(log: str, system_log: str = "") -> Diagnosis | None:
    return next((known for known in _KNOWN if re.search(known.pattern, f"{log}\n{system_log}")), None)
