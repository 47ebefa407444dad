// The symbols and words that the C++ sources share. This file has no code.
//
// GEOMETRY
//
//   c         Minus the curvature. The Poincare ball has the radius 1 / sqrt(c).
//   x, y      Points, as the caller stores them. Their number of coordinates is the `width`.
//   norm2     A squared Euclidean norm. Two letters, as in xx or xy, stand for a dot product.
//   margin    1 - c|x|^2 for a point in the ball. It is 1 at the origin and 0 on the boundary.
//   height    sqrt(1 + c|x|^2) for a point on the hyperboloid: its time coordinate times sqrt(c).
//   p         The point in the ball that x stands for. If the geometry is the ball, p is x.
//             A variable `p` or `p_` that has fields is instead the problem: a call's arguments.
//   a         1 / (1 - c|p|^2), which is half of the ball's conformal factor at p.
//   gap       The Euclidean distance |p_x - p_y| of a pair. `gap2` is its square.
//   t         gap^2 a_x a_y. The hyperbolic distance is d = 2 asinh(sqrt(c t)) / sqrt(c).
//   value     What an op sees of a pair: d, or d^2 if the call asks for `squared` distances.
//   slope     A derivative of one number in another.
//   grad_v    The gradient of the final loss in v.
//   of_v      In a linear combination, the coefficient of v. Elsewhere, what belongs to v.
//
// PAIRWISE OPS
//
//   segment   A set of points whose pairs are wanted: an item of a batch, or a sentence.
//   rows      The points of x, as the rows of a segment's matrix of pairs. i indexes them.
//   columns   The points of y, which j indexes. A problem without y is `symmetric`, and its
//             columns are the points of x again.
//   tile      A rectangle of that matrix which is computed at once. The matrix is never stored.
//   panel     The points along one side of some tiles, copied into fast memory.
//   fast      A fast pair is computed with its tile, in the precision of the points.
//   exact     Any other pair is computed alone, in float64, from the caller's points. That happens
//             if its gap is too small to trust, or if one of its points is out of the safe range.
//   gap floor Each point has one. A gap2 from p is trusted only if it reaches the sum of the two.
//   weight    The derivative of the loss in a pair's value.
//   split     When there are too few rows to keep the machine busy, the columns are divided into
//             splits (split-K). Each has partial results of its own, which are merged afterwards.
//
// An op chooses a layout, a target and a reduction, which pair_op.h explains.
//
// TYPES
//
//   T         The type of the points' coordinates: float or double.
//   Real      Whatever a formula computes in: a float, a double, or a SIMD vector of either.
//   lane      One element of a SIMD vector on the CPU, and one thread of a warp on a GPU.
