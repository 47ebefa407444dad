"""Finds the maximum spanning arborescence: the best-scoring directed tree with a single root.

The head probe decodes its trees with this. The algorithm is Tarjan's form of Chu-Liu-Edmonds for
dense graphs. Its time is quadratic in the number of words, so it can handle whole documents.
NetworkX's implementation is a thousand times slower at 120 words.
"""

import numpy as np

from hyperbolic.probes.store import Array


def best_tree(scores: Array) -> Array:
    """Return each word's parent in the best-scoring tree, or -1 for the root.

    Each word starts as a group of one. A group follows its best incoming edge from a word outside
    it, and groups that form a cycle are contracted into one. An edge from the root is considered
    only once a single group holds all words, so the tree has exactly one root.

    Args:
        scores: An array (n, n). `scores[i, j]` is the score of j as the parent of i, and
            `scores[i, i]` is the score of i as the root.
    """
    size = len(scores)
    heads, group_of = np.arange(size + 1), np.arange(size)  # Head `size` stands for the root.

    def incoming(word: int) -> tuple[Array, Array]:
        gains = np.append(scores[word], scores[word, word]).astype(float)
        return gains, np.full(size + 1, word)

    # For each group on the path, `edges` holds two arrays that are indexed by head: the gain of the
    # best edge from that head into the group, and the word that this edge enters.
    path, edges = [0], [incoming(0)]
    chosen: dict[int, tuple[int, int]] = {}
    merged_into: dict[int, int] = {}
    newest = size - 1
    while True:
        (gains, words), is_outside = edges[-1], group_of != path[-1]
        if not is_outside.any():
            chosen[path[-1]] = words[size], -1
            break
        head = int(np.where(is_outside, gains[:size], -np.inf).argmax())
        chosen[path[-1]] = words[head], head
        gains -= gains[head]  # Any other edge into this group would replace the chosen one.
        if (group := int(group_of[head])) not in chosen:
            path.append(group)
            edges.append(incoming(group))
            continue
        start, newest = path.index(group), newest + 1
        for group in path[start:]:
            merged_into[group], group_of[group_of == group] = newest, newest
        gains, words = map(np.array, zip(*edges[start:], strict=True))
        best = gains.argmax(0)
        path[start:], edges[start:] = [newest], [(gains[best, heads], words[best, heads])]

    parents = np.empty(size, np.int64)
    for group in range(newest, -1, -1):
        if group in chosen:
            word, head = chosen[group]
            parents[word] = head
            # This edge replaces the chosen edge of each subgroup that it enters.
            while word != group:
                del chosen[word]
                word = merged_into[word]
    return parents
