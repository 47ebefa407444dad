"""Groups a treebank's sentences into the documents that its `# newdoc` comments mark."""

import logging
from collections.abc import Sequence

from hyperbolic.probes.data.passages import Passage, concatenated
from hyperbolic.probes.data.sentences import Sentence, Word

logger = logging.getLogger(__name__)

Document = list[Sentence]
_ADDED_ROOT = Word("[root]", "_", "X", "_", {}, -1, "root")


def documents(sentences: Sequence[Sentence], name: str = "the input") -> list[Document]:
    """Split the sentences into documents. If none starts a document, they are all one.

    Nothing says that the sentences before the first `# newdoc` belong together, so each is a
    document. `name` names their file in the message that says so.
    """
    unmarked = next((i for i, s in enumerate(sentences) if s.new_document is not None), 0)
    if unmarked:
        logger.warning(
            f"{name} has {unmarked} sentence(s) before its first `# newdoc`; each counts as a "
            "document"
        )
    found = [[sentence] for sentence in sentences[:unmarked]]
    for sentence in sentences[unmarked:]:
        if sentence.new_document is not None or not found:
            found.append([])
        found[-1].append(sentence)
    return found


def text(document: Document, is_as_written: bool) -> list[str] | Passage:
    """Return what a model reads of a document: its text as it was written, or else its words."""
    if is_as_written:
        return concatenated(sentence.written for sentence in document)
    return [form for sentence in document for form in sentence.forms]


def joined(document: Document) -> Sentence:
    """Join a document into one tree, under an added root that comes after the last word."""
    words: list[Word] = []
    root = sum(map(len, document))
    for sentence in document:
        start = len(words)
        words += (
            word._replace(parent=root if word.parent < 0 else start + word.parent)
            for word in sentence.words
        )
    return Sentence(document[0].new_document or document[0].id, (*words, _ADDED_ROOT))
