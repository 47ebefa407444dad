"""Defines the record of a labelled sentence, which comes from a treebank or from a table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.tense.labels.main_clause import Labelled
from hyperbolic.probes.tense.settings import name_of


@dataclass(frozen=True)
class Record:
    """One labelled sentence, as an encoder that is marked with `TakesRecords` receives it.

    Attributes:
        words: The sentence's words.
        label: Its class, such as `"past"`.
        group: The name of its group. When the study makes the split, a group stays on one side. For
            a treebank, it is the word that shows the tense, in lower case.
        distractors: The value of each distractor, by name. A table gives only `"length"`.
        carrier: The finite word of the main clause, or None for a sentence from a table.
        carrier_index: The carrier's position in `words`, from 0, or None for a table.
        tree: The gold dependency tree, or None for a table.
        is_train: Whether a table puts the sentence in the training set. None lets the study decide.
    """

    words: tuple[str, ...]
    label: str
    group: str
    distractors: dict[str, int]
    carrier: str | None = None
    carrier_index: int | None = None
    tree: Sentence | None = None
    is_train: bool | None = None

    @property
    def root_index(self) -> int | None:
        """The position of the tree's root in `words`, or None if there is no tree."""
        return None if self.tree is None else self.tree.parents.index(-1)


class TakesRecords:
    """A decorator for a custom encoder that needs each sentence's `Record`, not just its words.

    Args:
        encoder: A function from a list of records to an array or tensor (sentences, width).

    Example:
        >>> from hyperbolic.probes import tense
        >>> @tense.TakesRecords
        ... def ends_in_ed(records):
        ...     return [[record.carrier.endswith("ed")] for record in records]
        >>> ends_in_ed([tense.Record(("it", "rained"), "past", "rained", {}, "rained")])
        [[True]]
    """

    def __init__(self, encoder: Callable[[list[Record]], Any]) -> None:
        self._encoder, self.__name__ = encoder, name_of(encoder)

    def __call__(self, records: list[Any]) -> Any:
        """Encode sentences with the wrapped function.

        Args:
            records: The `Record` of each sentence.

        Returns:
            The function's result, of shape (sentences, width).
        """
        return self._encoder(records)


def from_labelled(labelled: Labelled) -> Record:
    """Return a treebank sentence's record. Its group is the word that shows its tense."""
    tree, group = labelled.sentence, labelled.responsible.lower().replace("\u2019", "'")
    record = Record(tuple(tree.forms), labelled.tense, group, labelled.distractors, tree=tree)
    return replace(record, carrier=labelled.carrier, carrier_index=labelled.carrier_index)
