"""Puts a sweep's word vectors in the cache: all at once, or a few layers at a time."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import groupby

from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.store import cache
from hyperbolic.probes.store.disk import cache_folder, check_space, free_space, size_text
from hyperbolic.probes.structural.runs.inputs import Inputs
from hyperbolic.probes.sweeps.points import LayerKey
from hyperbolic.probes.vectors.entry import Entry

_SHARE_OF_FREE = 0.9

Entries = Mapping[LayerKey, Mapping[str, Entry]]  # and then by split


class VectorCache:
    """Under a `limit`, what it encodes is marked as temporary, and makes way for later layers.

    Vectors that were in the cache for good stay there, and do not count. Nor is an entry
    evicted while another process uses it.
    """

    def __init__(self, inputs: Mapping[tuple[str, bool], Inputs]) -> None:
        """`inputs` are by model, and by whether it is untrained."""
        self._inputs = inputs
        self._entries: dict[LayerKey, dict[str, Entry]] = {}
        self.limit: int | None = None

    def plan(
        self, sure: Iterable[LayerKey], later: Collection[LayerKey], count: int, most: int | None
    ) -> int:
        """Sets the limit, if one is needed, and returns the bytes that the cache may grow by.

        Some `count` of the `later` layers will be needed too. `most` is the user's own limit.
        """
        self._look_at([*(sure := list(sure)), *later])
        for entry in (entry for own in self._entries.values() for entry in own.values()):
            cache.evict(entry.folder, entry.is_debris)
        largest_later = sorted(map(self._size, later), reverse=True)[:count]
        whole = sum(map(self._size, sure)) + sum(largest_later)
        held = sum(map(self._held, self._entries))
        room = int(_SHARE_OF_FREE * free_space(cache_folder())) + held
        if whole <= (limit := room if most is None else min(most, room)):
            return max(whole - held, 0)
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
        """Each takes one pass of one model. Its entries may be gone when the next is asked for."""
        for source, own in groupby(sorted(set(layer_keys)), lambda layer_key: layer_key[:2]):
            inputs, waiting = self._inputs[source], sorted(own, key=self._held, reverse=True)
            while waiting:
                step = waiting[: self._how_many(waiting)]
                del waiting[: len(step)]
                self._free_space(step)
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

    def _look_at(self, layer_keys: Iterable[LayerKey]) -> None:
        for source, own in groupby(sorted(layer_keys), lambda layer_key: layer_key[:2]):
            inputs = self._inputs[source]
            for split, part in inputs.features([layer_key.layer for layer_key in own]).items():
                for layer, entry in part.entries.items():
                    self._entries.setdefault(LayerKey(source[0], source[1], layer), {})[split] = (
                        entry
                    )
            if inputs.encoder:
                inputs.encoder.release()

    def _size(self, layer_key: LayerKey) -> int:
        sources = self._inputs[layer_key[:2]].sources
        return sum(
            entry.bytes_at(sources[split].width)
            for split, entry in self._entries[layer_key].items()
            if entry.is_temporary() or not entry.is_complete()
        )

    def _held(self, layer_key: LayerKey) -> int:
        states = [(entry, entry.state()) for entry in self._entries[layer_key].values()]
        return sum(entry.bytes_at(own["width"]) for entry, own in states if own.get("is_temporary"))

    def _how_many(self, waiting: list[LayerKey]) -> int:
        total = 0
        for count, layer_key in enumerate(waiting if self.limit is not None else ()):
            if (total := total + self._size(layer_key)) > (self.limit or 0):
                return max(count, 1)
        return len(waiting)

    def _free_space(self, step: list[LayerKey]) -> None:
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
