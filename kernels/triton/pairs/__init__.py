"""The pair engine, on which every pairwise op runs. `engine.py` is its interface.

The engine visits all pairs of a point of x (a row) and a point of y (a column) within each segment,
and never stores them. An op makes four choices:

    geometry   how points give distances (`geometries/`)
    layout     where each segment's points are (`layouts/`)
    target     what a pair is compared with (`choices.py`, `targets/`)
    reduction  what becomes of the pairs (`choices.py`, and the op's file in `ops/`)

It then launches up to four kernels:

    prepare.py  for each point: its scale a, and its coordinates in a form for tensor cores
    fast.py     the fast pass: whole tiles of pairs, from matrix products (`gram.py`)
    close.py    the close pass: the pairs for which those products cancel, one by one
    finish.py   for each point: adds up the partial results, and applies the chain rule

For two sets of wide points, `windows/` takes the place of the two passes in a gradient and in a
visit from both sides. It computes each product once, and stores it.

The package's `__init__.py` defines c, d, p, a and t. These terms belong to the engine:

    segment     a batch item or a sentence; a pair never crosses segments
    symmetric   x is paired with itself
    block       BLOCK consecutive points of a segment, or SMALL_BLOCK in a pass over points
    tile        the pairs of one block of rows with `PLAN.columns` columns
    split       one of the parts into which a block's tiles are divided among programs (split-K)
    position    a point's index in the arrays that `prepare.py` writes
    attribute   one of the float32 numbers that `prepare.py` stores for each point
    value       a pair's distance, or its square if `PLAN.squared` is set
    weight      the gradient of the op's result in a pair's value
    fast        a pair whose t is accurate from a matrix product; any other is close
    near        a close pair that float32 can measure from its differences (`near.py`)
    exact       a close pair that needs float64
    wide        points with more coordinates than one chunk
    PLAN        all that is known at compile time (`plan.py`)
"""
