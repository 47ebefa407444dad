"""Puts a sweep's word vectors in the cache: all at once, or a few layers at a time."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import groupby

from hyperbolic.probes.errors import InputError, option
from hyperbolic.probes.store import cache
from hyperbolic.probes.store.disk import cache_folder, check_space, free_space, size_text
from hyperbolic.probes.structural.inputs import Inputs
from hyperbolic.probes.sweeps.points import Shelf
from hyperbolic.probes.vectors.entry import Entry

_SHARE_OF_FREE = 0.9

Entries = Mapping[Shelf, Mapping[str, Entry]]  # and then by split


class Supply:
    """Under a `limit`, what it encodes is marked as temporary, and makes way for later layers.

    Vectors that were in the cache for good stay there, and do not count. Nor is an entry
    evicted while another process uses it.
    """

    def __init__(self, inputs: Mapping[tuple[str, bool], Inputs]) -> None:
        """`inputs` are by model, and by whether it is untrained."""
        self._inputs = inputs
        self._entries: dict[Shelf, dict[str, Entry]] = {}
        self.limit: int | None = None

    def plan(
        self, sure: Iterable[Shelf], later: Collection[Shelf], count: int, most: int | None
    ) -> int:
        """Sets the limit, if one is needed, and returns the bytes that the cache may grow by.

        Some `count` of the `later` shelves will be needed too. `most` is the user's own limit.
        """
        self._look_at([*(sure := list(sure)), *later])
        for entry in (entry for own in self._entries.values() for entry in own.values()):
            cache.evict(entry.folder, entry.is_debris)
        whole = sum(map(self._size, sure)) + sum(
            sorted(map(self._size, later), reverse=True)[:count]
        )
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

    def passes(self, shelves: Iterable[Shelf], splits: Collection[str] = ()) -> Iterator[Entries]:
        """Each takes one pass of one model. Its entries may be gone when the next is asked for."""
        for source, own in groupby(sorted(set(shelves)), lambda shelf: shelf[:2]):
            inputs, waiting = self._inputs[source], sorted(own, key=self._held, reverse=True)
            while waiting:
                step = waiting[: self._how_many(waiting)]
                del waiting[: len(step)]
                self._make_room(step)
                with ExitStack() as holds:
                    for split, part in inputs.features([shelf.layer for shelf in step]).items():
                        if split in (splits or [split]):
                            filled = part.filled(is_temporary=self.limit is not None)
                            for layer, entry in holds.enter_context(filled).items():
                                self._entries[Shelf(source[0], source[1], layer)][split] = entry
                    if inputs.encoder:
                        inputs.encoder.release()
                    yield {shelf: self._entries[shelf] for shelf in step}

    def _look_at(self, shelves: Iterable[Shelf]) -> None:
        for source, own in groupby(sorted(shelves), lambda shelf: shelf[:2]):
            inputs = self._inputs[source]
            for split, part in inputs.features([shelf.layer for shelf in own]).items():
                for layer, entry in part.entries.items():
                    self._entries.setdefault(Shelf(source[0], source[1], layer), {})[split] = entry
            if inputs.encoder:
                inputs.encoder.release()

    def _size(self, shelf: Shelf) -> int:
        sources = self._inputs[shelf[:2]].sources
        return sum(
            entry.bytes_at(sources[split].width)
            for split, entry in self._entries[shelf].items()
            if entry.is_temporary() or not entry.is_complete()
        )

    def _held(self, shelf: Shelf) -> int:
        states = [(entry, entry.state()) for entry in self._entries[shelf].values()]
        return sum(entry.bytes_at(own["width"]) for entry, own in states if own.get("is_temporary"))

    def _how_many(self, waiting: list[Shelf]) -> int:
        total = 0
        for count, shelf in enumerate(waiting if self.limit is not None else ()):
            if (total := total + self._size(shelf)) > (self.limit or 0):
                return max(count, 1)
        return len(waiting)

    def _make_room(self, step: list[Shelf]) -> None:
        if self.limit is None:
            return
        others = [shelf for shelf in self._entries if shelf not in step]
        excess = sum(map(self._size, step)) + sum(map(self._held, others)) - self.limit
        for shelf in others:
            if excess > 0:
                excess -= self._held(shelf)
                for entry in self._entries[shelf].values():
                    cache.evict(entry.folder, entry.is_temporary)
                excess += self._held(shelf)  # This much is in use elsewhere.
