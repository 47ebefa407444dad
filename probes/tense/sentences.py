"""The labelled sentences that are probed: from treebanks, or from a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.tense.labels.main_clause import Labelled
from hyperbolic.probes.tense.settings import name_of


@dataclass(frozen=True)
class Record:
    """Sentences of one `group` stay on one side of every split. A table's have no tree."""

    words: tuple[str, ...]
    label: str
    group: str
    distractors: dict[str, int]
    carrier: str | None = None
    is_train: bool | None = None  # None leaves it to the study
    carrier_index: int | None = None
    tree: Sentence | None = None

    @property
    def root_index(self) -> int | None:
        return None if self.tree is None else self.tree.parents.index(-1)


class TakesRecords:
    """Marks an encoder that is called with each sentence's `Record`, in place of its words."""

    def __init__(self, encoder: Callable[[list[Record]], Any]) -> None:
        self._encoder, self.__name__ = encoder, name_of(encoder)

    def __call__(self, records: list[Any]) -> Any:
        return self._encoder(records)


def from_labels(sentences: Sequence[Labelled]) -> list[Record]:
    return [
        Record(
            tuple(s.sentence.forms),
            s.tense,
            s.responsible.lower().replace("\u2019", "'"),
            s.distractors,
            s.carrier,
            carrier_index=s.carrier_index,
            tree=s.sentence,
        )
        for s in sentences
    ]
