"""Cuts a parsed file into the trees that the treebank will hold: its functions, or all of it."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from urllib.parse import quote

from xxhash import xxh3_128_digest

from hyperbolic.probes.code.rows import sentence_lines
from hyperbolic.probes.code.splitting import Tree
from hyperbolic.probes.code.syntax import Function, ParsedFile
from hyperbolic.probes.data.textfile import MAX_LINE_LENGTH

UNITS = ("function", "file")
# A shorter function within a tree, such as `() => {}`, is an idiom and may occur in every split.
MIN_INNER_TOKENS = 10
_LINE_END = re.compile(rb"[ \t]*(?:\r\n?|\n)")


def cut_trees(
    file: ParsedFile, name: str, unit: str, lengths: range, left_out: Counter[str]
) -> Iterator[Tree]:
    """Yield the trees whose number of tokens is in `lengths`, and count others in `left_out`."""
    source, name = file.source, _without_spaces(name)
    words = [b" ".join(source[token.start : token.end].split()) for token in file.tokens]
    line_starts = [0, *(found.end() for found in re.finditer(rb"\r\n?|\n", source))]
    firsts = [function.tokens.start for function in file.functions]

    def fingerprint(tokens: range) -> bytes:
        return xxh3_128_digest(b"\0".join(words[tokens.start : tokens.stop]))

    whole = Function("", range(len(words)), len(source))
    covered = 0  # The tokens before this index belong to a tree, or to one that was too short.
    for function, tokens, end in file.functions if unit == "function" else [whole]:
        if tokens.start < covered:
            continue
        if len(tokens) >= lengths.stop:
            left_out["too long"] += 1
            continue
        covered = tokens.stop
        if len(tokens) < lengths.start:
            left_out["too short"] += 1
            continue
        start, sent_id = 0, name
        if unit == "function":
            start = file.tokens[tokens.start].start
            line = bisect_right(line_starts, start)
            prefix = source[line_starts[line - 1] : start]
            sent_id = f"{name}:{line}:{len(prefix) + 1}:{function}"
            # The text includes the indentation and line end, unless other code shares the line.
            start -= len(prefix) if prefix.isspace() else 0
            end = found.end() if (found := _LINE_END.match(source, end)) else end
        lines = [f"# sent_id = {sent_id}", *sentence_lines(file, tokens, start, end)]
        if max(map(len, lines)) > MAX_LINE_LENGTH:
            left_out["too much text for a line of CoNLL-U"] += 1
            continue
        inner = file.functions[bisect_left(firsts, tokens.start) : bisect_left(firsts, tokens.stop)]
        hashes = {fingerprint(f.tokens) for f in inner if len(f.tokens) >= MIN_INNER_TOKENS}
        conllu = "\n".join([*lines, "\n"]).encode()
        yield Tree(name, start, len(tokens), fingerprint(tokens), frozenset(hashes), conllu)


def _without_spaces(name: str) -> str:
    """Percent-encode the characters of a file's name that a `sent_id` cannot hold."""
    return "".join(
        c if c.isprintable() and c not in " %" else quote(c, errors="surrogateescape") for c in name
    )
