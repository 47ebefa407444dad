"""The pair engine's way for two sets of wide points, when each product is needed more than once.

The tiles of `fast.py` are small, since a reduction and a gradient need registers too. For wide
points, each tile would then load far more than it computes, and keep its gradient in memory. So
here the work is divided among kernels that suit their parts, and those pass on a number for each
pair. To bound that memory, they take one window of the pairs at a time: a rectangle of rows and
columns, in one segment or in several.

    measure.py    stores each pair's t, from products of 128 by 128, or from differences if near
    visits.py     hands the pairs to the reduction, for both sides; a gradient leaves their weights
    gradients.py  multiplies the weights with the points of each side, and adds the near pairs
    window.py     the arrays of a window, and where a program finds its part of them
    host.py       chooses the windows, and launches these kernels

The `__init__.py` of `pairs/` defines the other terms. In this folder, a square is 128 by 128 pairs.
"""
