"""Writes a tree of code as the lines of a CoNLL-U sentence, from which its text can be rebuilt."""

import unicodedata

from hyperbolic.probes.code.syntax import ParsedFile
from hyperbolic.probes.data.passages import as_misc

MAX_WORD_LENGTH = 60  # in characters
_UNIVERSAL_TAGS = {"punctuation": "PUNCT", "operator": "SYM"}


def sentence_lines(file: ParsedFile, tokens: range, start: int, end: int) -> list[str]:
    """Return the `# text` line and the rows of a subtree, whose text has these byte offsets."""
    rows, text = [], []
    before = file.source[start : file.tokens[tokens.start].start].decode()
    for number, index in enumerate(tokens, 1):
        token = file.tokens[index]
        stop = file.tokens[index + 1].start if index + 1 in tokens else end
        word = file.source[token.start : token.end].decode()[:MAX_WORD_LENGTH].rstrip()
        after = file.source[token.start : stop].decode()[len(word) :]
        form = unicodedata.normalize("NFC", " ".join(word.split()))
        misc = as_misc(form, before if number == 1 else "", word, after)
        tags = f"{_UNIVERSAL_TAGS.get(token.kind, 'X')}\t{token.kind}"
        is_root = token.parent not in tokens
        link = "0\troot" if is_root else f"{token.parent - tokens.start + 1}\t{token.relation}"
        rows.append(f"{number}\t{form}\t_\t{tags}\t_\t{link}\t_\t{misc}")
        text.append(f"{form} " if after else form)
    return [f"# text = {''.join(text).rstrip()}", *rows]
