"""The kernels of `lorentz.attention`. csrc/ops/attention.h has the formulas and their symbols.

    structs.py    the kernels' arguments, and the limits of float32
    prepare.py    the first kernel of both passes, over the points
    panels.py     a tile's points, and the two matrix products
    scores.py     a tile's logits, and the gradient that they give to its points
    forward.py    the sums of an online softmax, and the midpoints that they give
    backward.py   the gradients of those sums, of the queries, and of the keys and values
    retakes.py    the list of the rows that float32 could not take

`ops/attention.py` launches them. An item is one head of the queries, and a group is the run of
items that share their keys and values.

Each kernel of `forward.py` and `backward.py` is launched twice. The fast launch takes every row in
float32, with its products in halves on tensor cores, as in `pairs/gram.py`. The exact launch takes
only the listed rows again, in float64, and its other programs leave at once. So the host never
needs to know how many there are. Points in float64 have only the exact launch, for all rows.

A program holds some points, which are its own, and visits the others a tile at a time. It sums one
chunk of coordinates. So points that are wider than a chunk take a program for each of their chunks,
and each of those computes the same logits.
"""
