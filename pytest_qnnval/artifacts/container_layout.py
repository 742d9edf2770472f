"""Where a container keeps its context binaries. A container is another runtime's file that holds or names some."""

import hashlib
import mmap
import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from ..errors import UsageError
from ..host.files import file_error

MAX_CONTEXTS = 1024
_CHUNK = 1 << 20


class Span(NamedTuple):
    """A run of bytes in a file."""

    file: Path
    offset: int
    size: int

    @classmethod
    def whole(cls, file: Path) -> "Span":
        return cls(file, 0, file.stat().st_size)

    def chunks(self) -> Iterator[bytes]:
        with self.file.open("rb") as source:
            source.seek(self.offset)
            for done in range(0, self.size, _CHUNK):
                yield source.read(min(_CHUNK, self.size - done))

    def digest(self) -> str:
        sha256 = hashlib.sha256()
        for chunk in self.chunks():
            sha256.update(chunk)
        return sha256.hexdigest()


class GraphChoice(NamedTuple):
    """The graphs that a container asks of one context, which other models may share. By default it asks for all."""

    named: tuple[str, ...] = ()
    """The names that the ops which point at this context give."""
    loose: tuple[str, ...] = ()
    """The names that ops give which point at no context. Any of the container's may hold those graphs."""

    def among(self, held: Sequence[str]) -> tuple[str, ...]:
        """The graphs that the container asks of a context with the graphs `held`, then any that are not there.

        An only graph serves whatever its name.
        """
        if len(held) < 2 or not self.named:
            return tuple(held)
        asked = [name for name in held if name in self.named or name in self.loose]
        absent = [name for name in self.named if name not in held]
        return (*asked, *absent)


class Layout(NamedTuple):
    """The context binaries of a file, and what else it would execute."""

    contexts: dict[str | None, Span]
    """By what the container calls each. A bare context binary has no name."""
    other_ops: tuple[tuple[str, int], ...] = ()
    """The type and number of the ops that are in no context."""
    files: tuple[Path, ...] = ()
    """For an EPContext model, its file and then those that it names."""
    missing: tuple[str, ...] = ()
    """The files of weights that it names and that are not beside it."""
    choices: Mapping[str | None, GraphChoice] = MappingProxyType({})
    """By context, for a container that names its graphs."""

    def with_choices(self, named: Iterable[tuple[str, Span]], loose: Iterable[str] = ()) -> "Layout":
        """A copy that says which graphs the container asks of each context.

        `named` has the graph and the context of each op, and `loose` the graphs of ops that give no context.
        """
        names: dict[Span, dict[str, None]] = {span: {} for span in self.contexts.values()}  # as ordered sets
        for name, span in named:
            names[span][name] = None
        loose = tuple(dict.fromkeys(loose))
        choices = {context: GraphChoice(tuple(names[span]), loose) for context, span in self.contexts.items()}
        return self._replace(choices=choices)


def layout_of(shown: Path, contexts: Iterable[tuple[str, Span]], other_ops: Iterable[str]) -> Layout:
    """The layout of a container with these named contexts and other ops, once they are checked to fit their files.

    A binary that several ops share is listed once, and binaries that share a name are told apart. `shown` is what
    messages call the container.
    """
    names: dict[Span, str] = {}
    for name, span in contexts:
        names.setdefault(span, name)
    if len(names) > MAX_CONTEXTS:
        raise UsageError(f"{shown} has {len(names):,} contexts, more than the {MAX_CONTEXTS:,} allowed.")
    claimed: Counter[Path] = Counter()
    named: dict[str | None, Span] = {}
    for span, name in names.items():
        length = span.file.stat().st_size
        if span.offset < 0 or span.size < 0 or span.offset + span.size > length:
            raise UsageError(
                f"{shown} is truncated or damaged: its context {name!r} is said to be {span.size:,} bytes from "
                f"offset {span.offset:,}, and the file has {length:,}."
            )
        claimed[span.file] += span.size
        if claimed[span.file] > length:
            raise UsageError(f"{shown} is damaged: its contexts overlap.")
        while name in named:
            name += f"#{len(named)}"
        named[name] = span
    return Layout(named, tuple(Counter(other_ops).most_common()))


@contextmanager
def parsing(path: Path, damaged: str) -> Iterator[mmap.mmap]:
    """Map a file's bytes for a parser, and turn the parser's errors into a `UsageError` that begins with `damaged`.

    The bytes are read only as they are used.
    """
    try:
        with path.open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        yield data
    except OSError as error:
        raise file_error(f"Cannot read {path}", error) from None
    except struct.error:
        raise UsageError(f"{damaged} (an offset points beyond its end).") from None
    except (ValueError, TypeError, LookupError, OverflowError, AssertionError) as error:
        raise UsageError(f"{damaged} ({str(error)[:200]}).") from None
