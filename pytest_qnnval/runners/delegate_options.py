"""The options of the QNN external delegate, which ignores what it does not understand."""

from collections.abc import Mapping

from ..config.device import DeviceConfig
from ..errors import UsageError
from ..wording import did_you_mean

_SWITCH = ("off", "on")
_NUMBERED = {
    "gpu_precision": ("as_in_graph", "float32", "float16", "hybrid"),
    "gpu_performance_mode": ("default", "high", "normal", "low"),
    "htp_performance_mode": (
        "default",
        "sustained_high_performance",
        "burst",
        "high_performance",
        "power_saver",
        "low_power_saver",
        "high_power_saver",
        "low_balanced",
        "balanced",
    ),
    "htp_precision": ("quantized", "float16"),
    "htp_optimization_strategy": ("inference", "prepare"),
    "htp_perf_ctrl_strategy": ("manual", "auto"),
    "htp_use_conv_hmx": _SWITCH,
    "htp_use_fold_relu": _SWITCH,
    "log_level": ("off", "error", "warn", "info", "verbose", "debug"),
    "profiling": ("off", "basic", "per_op"),
}
_NAMED = {"backend_type": ("htp", "gpu"), "htp_pd_session": ("unsigned", "signed")}
_TEXT = ("library_path", "skel_library_dir", "cache_dir", "model_token")
# A key of the device, the option that it stands for, and the value with which it changes nothing.
_DEVICE_KEYS = (
    ("perf_profile", "htp_performance_mode", "default"),
    ("device_id", "htp_device_id", 0),
    ("pd_session", "htp_pd_session", "unsigned"),
)
_DEFAULTS = {"backend_type": "htp", "log_level": "3"}  # at a lower level, the partition line may not be printed


def _value(key: str, written: object) -> str:
    """An option's value as the delegate takes it, which for most options is a number. Raise if it has no such value."""
    if isinstance(written, bool):
        written = int(written)
    text = str(written).strip()
    if key in _TEXT:
        if not text or ":" in text or ";" in text:
            raise UsageError(f"The delegate option {key} cannot be empty or hold ':' or ';', as {text!r} does.")
        return text
    choices = _NAMED.get(key) or _NUMBERED[key]
    name = text.lower().replace(" ", "_").replace("-", "_")
    if name.endswith("balance"):  # the vendor spells these both ways
        name += "d"
    if name in choices:
        return name if key in _NAMED else str(choices.index(name))
    if key in _NUMBERED and text in map(str, range(len(choices))):
        return text
    if key in _NAMED:
        listed = ", ".join(choices)
    else:
        listed = ", ".join(f"{number} or {choice}" for number, choice in enumerate(choices))
    raise UsageError(f"{text!r} is not a value of the delegate option {key}. It takes: {listed}.")


def delegate_options(written: Mapping[str, object]) -> dict[str, str]:
    """Check a model's options, and return them with the defaults, as the delegate takes them."""
    known = [*_NAMED, *_NUMBERED, *_TEXT]
    for key in written:
        if key not in known:
            raise UsageError(f"{key!r} is not an option of the QNN delegate. {did_you_mean(str(key), known)}")
    options = dict(_DEFAULTS)
    for key, value in written.items():
        options[key] = _value(key, value)
    backend = options["backend_type"]
    other_backend = "gpu" if backend == "htp" else "htp"
    for key in options:
        if key.startswith(other_backend):
            raise UsageError(f"The delegate option {key} has no effect with backend_type {backend}.")
    return options


def with_device_settings(options: Mapping[str, str], device: DeviceConfig) -> dict[str, str]:
    """The options, and those that the device's keys stand for. A key that cannot be honoured is refused."""
    merged = dict(options)
    modes = _NUMBERED["htp_performance_mode"]
    for key, option, default in _DEVICE_KEYS:
        asked = getattr(device, key)
        if asked is None:
            continue
        setting = f"Device {device.name!r} has {key} = {asked!r}"
        if options["backend_type"] != "htp":
            if asked != default:
                raise UsageError(f"{setting}, which the delegate's GPU backend cannot honour. Use a device without it.")
            continue
        value = str(asked)
        if key == "perf_profile":
            if asked not in modes:
                raise UsageError(f"{setting}, which the delegate does not have. It has: {', '.join(modes)}.")
            value = str(modes.index(asked))
        if merged.setdefault(option, value) != value:
            raise UsageError(f"{setting}, but the model's delegate_options set another {option}. Remove one of them.")
    return merged


def for_timing(options: Mapping[str, str]) -> dict[str, str]:
    """The options with no more than errors logged, since the time spent on logging an inference counts as its own."""
    return {**options, "log_level": min(options["log_level"], _value("log_level", "error"))}
