"""Custom op packages, written as the SDK's tools take them: LIBRARY:PROVIDER, or LIBRARY:PROVIDER:TARGET."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError
from ..host.files import locate


@dataclass(frozen=True)
class OpPackage:
    """A library of custom ops, and the name of the function in it that provides them."""

    library: Path
    provider: str
    target: str | None
    """CPU or HTP for a device's libraries. Without one, it is the x86 library that compiles and emulates."""

    def argument(self, library: object) -> str:
        """The package as the SDK's tools take it, with `library` in place of its path on the host."""
        return ":".join(filter(None, (str(library), self.provider, self.target)))


def read_op_packages(written: Sequence[str], folders: Sequence[Path]) -> tuple[OpPackage, ...]:
    """Parse a Model's `op_packages`, and find each library in `folders`."""
    packages = []
    for text in written:
        match = re.fullmatch(r"([^,]+\.(?:so|dll)):(\w+)(?::(\w+))?", str(text))
        if not match:
            raise UsageError(f"The op package {text!r} is not of the form LIBRARY.so:PROVIDER[:TARGET].")
        library, provider, target = match.groups()
        packages.append(OpPackage(locate(library, folders, "op package"), provider, target))
    return tuple(packages)
