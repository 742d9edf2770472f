"""A graph's inputs or outputs as the user's model has them, although the converter respells, reorders and drops."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .manifest import InputUse, SourceTensor
from .tensors import Array, TensorSpec, converter_name


@dataclass(frozen=True)
class Ends:
    """The inputs, or the outputs, of one graph."""

    specs: Sequence[TensorSpec]
    source_names: Sequence[str] = ()
    """The source model's, in its order. Empty if that model is not known."""
    traced: Mapping[str, SourceTensor] = field(default_factory=dict)
    uses: Mapping[str, InputUse] = field(default_factory=dict)
    """What the model does with its inputs, by the source's names or, where there is no source, the graph's."""
    empty: Collection[str] = ()
    """The source's inputs that have no values."""

    def by_source_name(self) -> dict[str, str | None]:
        """The graph's name for each of the source's, in the source's order. None for one that the converter dropped.

        Names that the converter would spell alike are told apart only by its trace, and without that are left out.
        """
        ours = {spec.name for spec in self.specs}
        traced: dict[str, str] = {}
        for name in ours & self.traced.keys():
            traced |= dict.fromkeys(self.traced[name].names, name)
        spellings = Counter(map(converter_name, self.source_names))
        found: dict[str, str | None] = {}
        for source in self.source_names:
            spelt = converter_name(source)
            if spellings[spelt] == 1 and spelt in ours:
                found[source] = spelt
            elif source in traced:
                found[source] = traced[source]
        if not ours <= set(found.values()):
            return found
        # Each of the graph's tensors is accounted for, so the source's others were dropped.
        return {source: found.get(source) for source in self.source_names}

    @property
    def dropped(self) -> list[str]:
        """The source's names of the tensors that the converter dropped."""
        return [source for source, name in self.by_source_name().items() if name is None]


class NamedArrays(dict[str, Array]):
    """One inference's outputs. It lists the graph's names, and also answers to those of the source model."""

    def __init__(self, arrays: Mapping[str, Array], aliases: Mapping[str, str | None]) -> None:
        super().__init__(arrays)
        self._aliases = aliases

    def _own_name(self, key: Any) -> Any:
        if key in self._aliases:
            return self._aliases[key]
        # A binary from elsewhere does not say what its source called things, so the usual respelling is tried.
        if isinstance(key, str) and not self._aliases and not super().__contains__(key):
            return converter_name(key)
        return key

    def __getitem__(self, key: str) -> Array:
        if key in self._aliases and self._aliases[key] is None:
            raise KeyError(f"The converter dropped the output {key!r}, as it does one that is constant.")
        if key not in self:
            raise KeyError(key)
        return super().__getitem__(self._own_name(key))

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._own_name(key))

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401
