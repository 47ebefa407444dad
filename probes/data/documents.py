"""Groups a treebank's sentences into the documents that its `# newdoc` comments mark."""

from collections.abc import Sequence

from hyperbolic.probes.data.sentences import Sentence, Word

Document = list[Sentence]
_ADDED_ROOT = Word("[root]", "_", "X", "_", {}, -1, "root")


def documents(sentences: Sequence[Sentence]) -> list[Document]:
    """Split the sentences into documents. The first sentence always starts one."""
    found: list[Document] = []
    for sentence in sentences:
        if sentence.new_document is not None or not found:
            found.append([])
        found[-1].append(sentence)
    return found


def forms(document: Document) -> list[str]:
    """Return the forms of all words in a document, in order."""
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
