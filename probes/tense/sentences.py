"""The labelled sentences that are probed: from treebanks, or from a table."""

from collections.abc import Sequence
from dataclasses import dataclass

from hyperbolic.probes.tense.labels.main_clause import Labelled


@dataclass(frozen=True)
class Item:
    """Sentences of one `group` stay on one side of every split."""

    words: tuple[str, ...]
    label: str
    group: str
    distractors: dict[str, int]
    carrier: str | None = None
    is_train: bool | None = None  # None leaves it to the study


def from_labels(sentences: Sequence[Labelled]) -> list[Item]:
    return [
        Item(
            tuple(s.sentence.forms),
            s.tense,
            s.responsible.lower().replace("\u2019", "'"),
            s.distractors,
            s.carrier,
        )
        for s in sentences
    ]
