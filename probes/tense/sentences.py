"""The labelled sentences that are probed: from treebanks, or from a table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
    carrier_index: int | None = None
    tree: Sentence | None = None
    is_train: bool | None = None  # None leaves it to the study

    @property
    def root_index(self) -> int | None:
        return None if self.tree is None else self.tree.parents.index(-1)


class TakesRecords:
    """Marks an encoder that is called with each sentence's `Record`, in place of its words."""

    def __init__(self, encoder: Callable[[list[Record]], Any]) -> None:
        self._encoder, self.__name__ = encoder, name_of(encoder)

    def __call__(self, records: list[Any]) -> Any:
        return self._encoder(records)


def from_labelled(labelled: Labelled) -> Record:
    """Return a treebank sentence's record. Its group is the word that shows its tense."""
    tree, group = labelled.sentence, labelled.responsible.lower().replace("\u2019", "'")
    record = Record(tuple(tree.forms), labelled.tense, group, labelled.distractors, tree=tree)
    return replace(record, carrier=labelled.carrier, carrier_index=labelled.carrier_index)
