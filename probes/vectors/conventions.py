"""Describes how other people's code fed words to BERT, since its probes need the same vectors."""

from typing import NamedTuple


class Convention(NamedTuple):
    """A way to give a sentence's words to a model.

    Attributes:
        wordpiece_alone: Whether WordPiece gets each word whole, with its punctuation attached.
            Then "n't" becomes `n ##' ##t`, where running text gives `n ' t`.
        segment_id: The token type of every piece.
    """

    wordpiece_alone: bool = False
    segment_id: int = 0

    def changes(self) -> dict[str, int]:
        """Return the choices that differ from ours, as runs and cache keys record them."""
        return {name: value for name, value in self._asdict().items() if value}


HEWITT_MANNING = "hewitt-manning"
CONVENTIONS = {
    HEWITT_MANNING: Convention(wordpiece_alone=True, segment_id=1),
    # Chen et al.'s script also makes segment ids of 1, but the model takes those for its attention
    # mask.
    "chen": Convention(wordpiece_alone=True),
    "hyperbolic": Convention(),
}
