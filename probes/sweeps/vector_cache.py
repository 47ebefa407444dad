"""Puts a sweep's word vectors in the cache, either all at once or a few layers at a time."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import groupby

from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.store import cache
from hyperbolic.probes.store.disk import cache_folder, check_space, free_space, size_text
from hyperbolic.probes.structural.runs.inputs import Inputs
from hyperbolic.probes.sweeps.points import LayerKey
from hyperbolic.probes.vectors.entry import Entry

_FRACTION_OF_FREE_SPACE = 0.9

Entries = Mapping[LayerKey, Mapping[str, Entry]]  # by layer, and then by split


class VectorCache:
    """Encodes the layers that a sweep needs, within a limit on disk space.

    Under a `limit`, new entries are marked as temporary, and are evicted to make room for later
    layers. Permanent entries stay, and do not count towards the limit. An entry is never evicted
    while another process uses it.
    """

    def __init__(self, inputs: Mapping[tuple[str, bool], Inputs]) -> None:
        """Take the inputs by the model's key, and by whether the model is untrained."""
        self._inputs = inputs
        self._entries: dict[LayerKey, dict[str, Entry]] = {}
        self.limit: int | None = None

    def plan(
        self, sure: Iterable[LayerKey], later: Collection[LayerKey], count: int, most: int | None
    ) -> int:
        """Set `limit` if the vectors do not all fit, and return the bytes that the cache may gain.

        All layers in `sure` will be needed, and `count` of those in `later`, though it is not yet
        known which. `most` is the user's limit in bytes.
        """
        self._find_entries([*(sure := list(sure)), *later])
        for entry in (entry for splits in self._entries.values() for entry in splits.values()):
            cache.evict(entry.folder, entry.is_debris)
        largest_later = sorted(map(self._size, later), reverse=True)[:count]
        total = sum(map(self._size, sure)) + sum(largest_later)
        held = sum(map(self._held, self._entries))
        room = int(_FRACTION_OF_FREE_SPACE * free_space(cache_folder())) + held
        if total <= (limit := room if most is None else min(most, room)):
            return max(total - held, 0)
        if (largest := max(map(self._size, self._entries))) > limit:
            check_space(cache_folder(), largest - held)
            if most is not None and largest > most:
                raise InputError(
                    f"one layer takes {size_text(largest)}, and {option('cache_limit')} is "
                    f"{size_text(most)}. {option('cache_dtype', 'bfloat16')} halves a layer"
                )
        self.limit = max(limit, largest)
        return self.limit

    def passes(
        self, layer_keys: Iterable[LayerKey], splits: Collection[str] = ()
    ) -> Iterator[Entries]:
        """Encode the layers, and yield the entries that each pass of a model has filled.

        The entries of one pass may be evicted when the next is requested.
        """
        for source, keys in groupby(sorted(set(layer_keys)), lambda layer_key: layer_key[:2]):
            inputs, waiting = self._inputs[source], sorted(keys, key=self._held, reverse=True)
            while waiting:
                step = waiting[: self._layers_that_fit(waiting)]
                del waiting[: len(step)]
                self._make_room(step)
                with ExitStack() as holds:
                    for split, part in inputs.features(
                        [layer_key.layer for layer_key in step]
                    ).items():
                        if split in (splits or [split]):
                            filled = part.filled(is_temporary=self.limit is not None)
                            for layer, entry in holds.enter_context(filled).items():
                                self._entries[LayerKey(source[0], source[1], layer)][split] = entry
                    if inputs.encoder:
                        inputs.encoder.release()
                    yield {layer_key: self._entries[layer_key] for layer_key in step}

    def _find_entries(self, layer_keys: Iterable[LayerKey]) -> None:
        """Look up the cache entries of these layers, without encoding anything."""
        for source, keys in groupby(sorted(layer_keys), lambda layer_key: layer_key[:2]):
            inputs = self._inputs[source]
            for split, part in inputs.features([layer_key.layer for layer_key in keys]).items():
                for layer, entry in part.entries.items():
                    self._entries.setdefault(LayerKey(source[0], source[1], layer), {})[split] = (
                        entry
                    )
            if inputs.encoder:
                inputs.encoder.release()

    def _size(self, layer_key: LayerKey) -> int:
        """Return the bytes that a layer counts towards the limit. Permanent entries count none."""
        sources = self._inputs[layer_key[:2]].sources
        return sum(
            entry.bytes_at(sources[split].width)
            for split, entry in self._entries[layer_key].items()
            if entry.is_temporary() or not entry.is_complete()
        )

    def _held(self, layer_key: LayerKey) -> int:
        """Return the bytes that a layer's temporary entries take up at present."""
        states = [(entry, entry.state()) for entry in self._entries[layer_key].values()]
        return sum(e.bytes_at(state["width"]) for e, state in states if state.get("is_temporary"))

    def _layers_that_fit(self, waiting: list[LayerKey]) -> int:
        """Return how many of the waiting layers fit within the limit together, but at least one."""
        total = 0
        for count, layer_key in enumerate(waiting if self.limit is not None else ()):
            if (total := total + self._size(layer_key)) > (self.limit or 0):
                return max(count, 1)
        return len(waiting)

    def _make_room(self, step: list[LayerKey]) -> None:
        """Evict other layers' temporary entries until the layers in `step` fit within the limit."""
        if self.limit is None:
            return
        others = [layer_key for layer_key in self._entries if layer_key not in step]
        excess = sum(map(self._size, step)) + sum(map(self._held, others)) - self.limit
        for layer_key in others:
            if excess > 0:
                excess -= self._held(layer_key)
                for entry in self._entries[layer_key].values():
                    cache.evict(entry.folder, entry.is_temporary)
                excess += self._held(layer_key)  # This much is in use elsewhere.
