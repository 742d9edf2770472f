"""The Snapdragon SoCs that have an HTP, by name and by QNN's `soc_model` number (which is not the kernel's id)."""

import re
from dataclasses import dataclass

from ..errors import UsageError
from ..wording import did_you_mean


@dataclass(frozen=True)
class Soc:
    name: str
    model: int
    arch: int
    vtcm_mb: int

    def has_model(self, model: int) -> bool:
        return model == self.model or {model, self.model} == _QCM6490_MODELS


_QCM6490_MODELS = {35, 93}  # the vendor's own sources give both
_TABLE = (
    ("SA8295", 39, 68, 8),
    ("SA8540", 62, 68, 8),
    ("SA8650 SA8775 SA8255", 52, 73, 8),
    ("SA8620 SA7255 SRV1L", 67, 75, 8),
    ("SA8797 SA8397", 72, 81, 16),
    ("SA8787 SA8387", 114, 85, 16),
    ("SM8350", 30, 68, 4),
    ("SM8450", 36, 69, 8),
    ("SM8475", 42, 69, 8),
    ("SM8550", 43, 73, 8),
    ("SM8650", 57, 75, 8),
    ("SM8750", 69, 79, 8),
    ("SM8850", 87, 81, 8),
    ("SM8845", 97, 81, 8),
    ("QCM6490 QCS6490", 35, 68, 2),
    ("QCS8550", 66, 73, 8),
    ("QCS9100 QCS9075", 77, 73, 8),
    ("QCS8300 QCS8275", 82, 75, 8),
    ("SC8380XP", 60, 73, 8),
)
SOCS = {name: Soc(name, *facts) for names, *facts in _TABLE for name in names.split()}


def soc_by_model(model: int) -> Soc | None:
    known = next((soc for soc in SOCS.values() if soc.has_model(model)), None)
    return Soc(known.name, model, known.arch, known.vtcm_mb) if known else None


def soc_by_name(written: str) -> Soc | None:
    name = written.strip().upper()
    return SOCS.get(name) or SOCS.get(name.removesuffix("P"))


def find_soc(written: str | int) -> Soc:
    text = str(written).strip()
    soc = soc_by_model(int(text)) if re.fullmatch(r"[0-9]{1,9}", text) else soc_by_name(text)
    if soc is None:
        raise UsageError(f"{text!r} is not a known SoC name or soc_model. {did_you_mean(text, SOCS)}")
    return soc


def socs_named_in(text: str) -> list[Soc]:
    return [soc for word in re.findall(r"[A-Za-z0-9]+", text) if (soc := soc_by_name(word))]


def describe_soc_model(model: int | None) -> str:
    if model is None:
        return "unknown"
    names = "/".join(soc.name for soc in SOCS.values() if soc.has_model(model))
    return f"{names} (soc_model {model})" if names else f"soc_model {model}"
