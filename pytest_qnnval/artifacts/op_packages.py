"""Custom op packages, written as the SDK's tools take them: LIBRARY:PROVIDER, or LIBRARY:PROVIDER:TARGET."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError
from ..host.files import locate


@dataclass(frozen=True)
class OpPackage:
    library: Path
    provider: str
    target: str | None
    """CPU or HTP for a device's libraries. Without one, it is the x86 library that compiles and emulates."""

    def argument(self, library: object) -> str:
        return ":".join(filter(None, (str(library), self.provider, self.target)))


def read_op_packages(written: Sequence[str], folders: Sequence[Path]) -> tuple[OpPackage, ...]:
    packages = []
    for text in written:
        if not (match := re.fullmatch(r"([^,]+\.(?:so|dll)):(\w+)(?::(\w+))?", str(text))):
            raise UsageError(f"The op package {text!r} is not of the form LIBRARY.so:PROVIDER[:TARGET].")
        packages.append(OpPackage(locate(match[1], folders, "op package"), match[2], match[3]))
    return tuple(packages)
