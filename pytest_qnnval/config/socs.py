"""The Snapdragon SoCs that have an HTP, by name and by QNN's `soc_model` number (which is not the kernel's id)."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from ..errors import UsageError
from ..wording import did_you_mean
from .tables import convert, refuse_unknown_keys


@dataclass(frozen=True)
class Soc:
    """A SoC: its name, QNN's `soc_model` number, the version of its HTP (73 for v73), and its VTCM in MB."""

    name: str
    model: int
    arch: int
    vtcm_mb: int

    def __str__(self) -> str:
        return f"{self.name}, v{self.arch}, {self.vtcm_mb} MB"

    def has_model(self, model: int) -> bool:
        """Whether a `soc_model` number stands for this SoC."""
        return model == self.model or {model, self.model} == _QCM6490_MODELS


class _Described(msgspec.Struct):
    """The keys of a `soc` that devices.toml gives as a table."""

    model: Annotated[int, msgspec.Meta(gt=0, lt=10**9)]
    arch: str | int
    vtcm_mb: Annotated[int, msgspec.Meta(gt=0, le=1024)]


_EXAMPLE = '{ model = 70, arch = "v73", vtcm_mb = 4 }'
_FIRST_ARCH = 68
_QCM6490_MODELS = {35, 93}  # the vendor's own sources give both
_TABLE = (
    # names, soc_model, HTP version, VTCM in MB
    ("SA8295", 39, 68, 8),
    ("SA8540", 62, 68, 8),
    ("SA8650 SA8775 SA8255", 52, 73, 8),
    ("SA8620 SA7255 SRV1L", 67, 75, 8),
    ("SA8797 SA8397", 72, 81, 16),
    ("SA8787 SA8387", 114, 85, 16),
    ("SM8350", 30, 68, 4),
    ("SM8450 QCS8450", 36, 69, 8),
    ("SM8475", 42, 69, 8),
    ("SM8550", 43, 73, 8),
    ("SM8650", 57, 75, 8),
    ("SM8750 QCS8750", 69, 79, 8),
    ("SM8850", 87, 81, 8),
    ("SM8845", 97, 81, 8),
    ("SM8950", 113, 85, 8),
    ("SM8975", 103, 85, 12),
    ("QCM6490 QCS6490 SM7325", 35, 68, 2),
    ("QCS8550 QCM8550 QCM8550LA QCM8550LE", 66, 73, 8),
    ("QCS9100 QCS9075", 77, 73, 8),
    ("QCS8300 QCS8275", 82, 75, 8),
    ("QCS8625", 90, 75, 8),
    ("QCS6690 QCM6690", 78, 73, 2),
    ("SC8380XP SC8340XP", 60, 73, 8),
    ("SC8480XP", 88, 81, 8),
    ("SM8635", 68, 73, 4),
    ("SM8735", 85, 73, 8),
    ("SM7315", 38, 68, 2),
    ("SM7350", 32, 68, 2),
    ("SM7450", 41, 69, 2),
    ("SM7475", 54, 69, 4),
    ("SM7675", 70, 73, 4),
    ("SM7750 QCS7790", 86, 73, 4),
    ("SM6450", 50, 73, 2),
    ("SXR1230P", 45, 73, 2),
    ("SXR2230P", 53, 69, 8),
    ("SXR2330P", 75, 79, 8),
    ("SAR2130P SSG2115P", 46, 73, 2),
    ("SAR2230P", 95, 81, 4),
    ("SSG2125P", 58, 73, 2),
    ("SW6100", 96, 81, 4),
)


def _socs_by_name() -> dict[str, Soc]:
    socs = {}
    for names, model, arch, vtcm_mb in _TABLE:
        for name in names.split():
            socs[name] = Soc(name, model, arch, vtcm_mb)
    return socs


SOCS = _socs_by_name()


def soc_by_model(model: int) -> Soc | None:
    """The known SoC with this `soc_model` number, under the first of its names, or None."""
    known = next((soc for soc in SOCS.values() if soc.has_model(model)), None)
    return Soc(known.name, model, known.arch, known.vtcm_mb) if known else None


def soc_by_name(written: str) -> Soc | None:
    """The known SoC of this name, or None. Case and a trailing P do not matter."""
    name = written.strip().upper()
    return SOCS.get(name) or SOCS.get(name.removesuffix("P")) or SOCS.get(f"{name}P")


def described_soc(table: dict[str, Any]) -> Soc:
    """A SoC that devices.toml gives by its facts, so that it need not be in the table."""
    refuse_unknown_keys(table, _Described.__struct_fields__, "soc")
    given = convert(table, _Described, f"soc is written as {_EXAMPLE}")
    written = re.fullmatch(r"v?([0-9]{2,3})", str(given.arch).strip().lower())
    arch = int(written[1]) if written else None
    if arch is None or arch < _FIRST_ARCH:
        raise UsageError(f'The arch of soc must be an HTP version from "v{_FIRST_ARCH}" on, not {given.arch!r}.')
    known = soc_by_model(given.model)
    if known and known.arch != arch:
        raise UsageError(f"soc has arch v{arch}, but {describe_soc_model(given.model)} has v{known.arch}.")
    name = known.name if known else f"soc_model {given.model}"
    return Soc(name, given.model, arch, given.vtcm_mb)


def find_soc(written: str | int | Soc) -> Soc:
    """The SoC with this name or `soc_model` number. One that is not known is a `UsageError`."""
    if isinstance(written, Soc):
        return written
    text = str(written).strip()
    soc = soc_by_model(int(text)) if re.fullmatch(r"[0-9]{1,9}", text) else soc_by_name(text)
    if soc is None:
        raise UsageError(
            f"{text!r} is not a known SoC name or soc_model. {did_you_mean(text, SOCS)} "
            f"Describe any other SoC with an HTP in devices.toml, as soc = {_EXAMPLE}."
        )
    return soc


def socs_named_in(text: str) -> list[Soc]:
    """The known SoCs whose names are words of a text."""
    found = map(soc_by_name, re.findall(r"[A-Za-z0-9]+", text))
    return [soc for soc in found if soc]


def describe_soc_model(model: int | None) -> str:
    """A `soc_model` number in words, with all the names that it is known by."""
    if model is None:
        return "unknown"
    names = "/".join(soc.name for soc in SOCS.values() if soc.has_model(model))
    return f"{names} (soc_model {model})" if names else f"soc_model {model}"
