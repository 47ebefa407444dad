"""The Triton back end. Start with `ops/`, which has one file for each op.

    ops/         each op's host functions, and the device code that only it uses
    pairs/       the engine that every pairwise op runs on; its `__init__.py` explains it
    geometries/  the ball and the hyperboloid, as that engine sees them
    targets/     what a pair can be compared with
    rows/        the kernel of the row ops, and their formulas

These terms mean the same in every file:

    program      one instance of a kernel, which CUDA calls a block of threads
    binary       a kernel as compiled for one set of constants, dtypes and alignments
    tile         an array in the registers of a program
    width        the number of coordinates of a point
    chunk        the coordinates that one trip of a loop takes
    c            minus the curvature
    d            the distance of two points
    xx, xy       dot products: x · x and x · y; `norm2` is also a squared norm
    margin       1 - c|x|², which falls to 0 at the boundary of the ball
    height       sqrt(1 + c|x|²), for a point x of the hyperboloid in space coordinates
    p, a         a point's image in the ball, and its scale 1 / (1 - c|p|²)
    gap          the Euclidean distance |p_x - p_y|
    t            gap² a_x a_y, which gives the distance: d = 2 asinh(sqrt(c t)) / sqrt(c)
    slope        a derivative
    of_v         in a linear combination, the coefficient of the vector v
    per_v        1 / v

A name in capitals is known when the kernel is compiled, so a branch on it costs nothing. The same
holds for a test of whether a pointer is None. The compiler also drops every value that is not used,
so one function can serve a forward and a backward pass.
"""
