"""The best directed tree with one root, by Tarjan's form of Chu-Liu-Edmonds for dense scores.

It takes time in proportion to the pairs, so it serves whole documents. NetworkX's is a thousand
times slower at 120 words.
"""

import numpy as np

from hyperbolic.probes.store import Array


def best_tree(scores: Array) -> Array:
    """Each word's parent, or -1. `scores[i, j]` is for i to hang from j, and `[i, i]` as the root.

    A group of words follows its best edge from another word, and the groups of a cycle merge. The
    root's edge is held back until one group has all words, and so only one is ever taken.
    """
    size = len(scores)
    heads, group_of = np.arange(size + 1), np.arange(size)  # The last head is the root.

    def alone(word: int) -> tuple[Array, Array]:
        gains = np.append(scores[word], scores[word, word]).astype(float)
        return gains, np.full(size + 1, word)

    # For each group on the path and each head: the best edge's gain, and the word that it enters.
    path, edges = [0], [alone(0)]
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
        gains -= gains[head]  # Another edge into this group would take that one's place.
        if (group := int(group_of[head])) not in chosen:
            path.append(group)
            edges.append(alone(group))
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
            while word != group:  # The groups that this edge enters give up their own.
                del chosen[word]
                word = merged_into[word]
    return parents
