"""Deals source files out to train, dev and test, so that no code lies in two of the splits."""

import random
from collections import Counter
from typing import NamedTuple


class Tree(NamedTuple):
    """A function or a file that is ready to be written. Trees sort by file and position."""

    file: str
    position: int
    words: int
    fingerprint: bytes  # a hash of the tokens
    inner_fingerprints: frozenset[bytes]  # those of the functions within the tree
    conllu: bytes


def split_trees(
    files: list[list[Tree]], held_out: float, generator: random.Random, left_out: Counter[str]
) -> dict[str, list[Tree]]:
    """Give each file to the split that most lacks words, and count dropped trees in `left_out`.

    A tree is dropped if an equal tree has been kept, or if it shares a function with another split.
    """
    shares = {"train": 1 - 2 * held_out, "dev": held_out, "test": held_out}
    splits: dict[str, list[Tree]] = {split: [] for split in shares}
    words = dict.fromkeys(shares, 0)
    kept: set[bytes] = set()
    split_of: dict[bytes, str] = {}  # for the fingerprint of every kept tree and inner function

    def fits(tree: Tree, split: str) -> bool:
        fingerprints = tree.fingerprint, *tree.inner_fingerprints
        return all(split_of.get(fingerprint, split) == split for fingerprint in fingerprints)

    # The largest file comes first, so that it goes to train even if there are only three.
    largest = max(files, key=_count_words)
    others = [trees for trees in files if trees is not largest]
    generator.shuffle(others)
    for trees in largest, *others:
        new = {tree.fingerprint: tree for tree in reversed(trees) if tree.fingerprint not in kept}
        left_out["duplicate"] += len(trees) - len(new)
        choices = {split: [t for t in new.values() if fits(t, split)] for split in shares}
        size = _count_words(list(new.values()))
        _, _, _, split = min(
            (not choices[name], words[name] > 0, (words[name] + size) / share, name)
            for name, share in shares.items()
        )
        left_out["shares a function with another split"] += len(new) - len(choices[split])
        for tree in choices[split]:
            splits[split].append(tree)
            words[split] += tree.words
            kept.add(tree.fingerprint)
            split_of |= dict.fromkeys((tree.fingerprint, *tree.inner_fingerprints), split)
    return splits


def sample_trees(
    splits: dict[str, list[Tree]], count: int, held_out: float, generator: random.Random
) -> dict[str, list[Tree]]:
    """Draw `count` trees in all, if there are more, and at least one from each split."""
    if sum(map(len, splits.values())) <= count:
        return splits
    quota = min(max(1, round(count * held_out)), (count - 1) // 2)
    sizes = {split: min(quota, len(splits[split])) for split in ("dev", "test")}
    sizes["train"] = min(count - sum(sizes.values()), len(splits["train"]))
    return {split: generator.sample(trees, sizes[split]) for split, trees in splits.items()}


def _count_words(trees: list[Tree]) -> int:
    return sum(tree.words for tree in trees)
