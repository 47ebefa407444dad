// What row ops are made of. Each is a few dot products, some scalar work in double precision, and a
// linear combination of the rows; the back ends supply the first and the last.
//
// The vectors are the inputs x and y, the incoming gradient g, and s = x + k y for a k that the op
// picks. A small s is formed element by element: near the boundary, what matters of x + k y is too
// small to survive in the dot products of x and y.
#pragma once

#include "formulas/radial.h"

namespace hyperbolic {

enum class RowShape {
  kMap,      // x -> a multiple of x
  kMeasure,  // x -> a number
  kRescale,  // x, y -> a multiple of y; only the norm of x is used, and the widths may differ
  kCombine,  // x, y -> a combination of x and s
  kCompare,  // x, y -> a number
};

// Sets of the vectors.
constexpr int kG = 1, kX = 2, kY = 4, kS = 8;
HYPERBOLIC_INLINE constexpr bool has(int vectors, int any) { return (vectors & any) != 0; }

// Whether s must be formed in double precision and rounded once, even for a gradient. Such an op
// may also pick its k by x . y.
template <class Op>
inline constexpr bool kNeedsExactS = false;

// Whether, for float32 rows and an s that is not small, its dot products may follow from those of x
// and y. They then lose 2 of float64's 16 digits.
template <class Op>
inline constexpr bool kMayExpandLargeS = false;

template <class Op>
struct RowTraits {
  static constexpr bool kMixes =
      Op::kShape == RowShape::kCombine || Op::kShape == RowShape::kCompare;
  static constexpr bool kTakesY = kMixes || Op::kShape == RowShape::kRescale;
  static constexpr bool kGivesNumber =
      Op::kShape == RowShape::kMeasure || Op::kShape == RowShape::kCompare;
  static constexpr bool kGivesX = Op::kShape == RowShape::kCombine || Op::kShape == RowShape::kMap;
  static constexpr bool kGivesY = Op::kShape == RowShape::kRescale;
  // The vectors that each output is a combination of.
  static constexpr int kOfResult = (kGivesY ? kY : kX) | (kMixes ? kS : 0);
  static constexpr int kOfGradX = (kGivesX ? kG : 0) | kX | (kMixes ? kS : 0);
  static constexpr int kOfGradY = (kGivesNumber ? 0 : kG) | kY | (kMixes ? kS : 0);
};

template <class Real>
struct Norms {
  Real xx, x_length, yy, y_length;
  Real x_margin;  // for kCombine, free of the rounding of xx: a long step multiplies that
  Real xy;        // with kNeedsExactS
};

// Dot products with s.
template <class Real>
struct MixDots {
  Real ss, xs, ys, s_length;
};

// Dot products with g. Where the result is a number, `x` holds g itself.
template <class Real>
struct GradDots {
  Real x, y, s;
};

// Coefficients of a linear combination. Where the result is a number, `x` holds it.
template <class Real>
struct Combination {
  Real g = 0, x = 0, y = 0, s = 0;

  // For one element, or one vector of them. Only the vectors in the set count.
  template <int kVectors>
  HYPERBOLIC_INLINE Real apply(Real at_g, Real at_x, Real at_y, Real at_s) const {
    Real sum = -0.0;  // the one zero that an addition can drop
    if constexpr (has(kVectors, kG)) sum += g * at_g;
    if constexpr (has(kVectors, kX)) sum += x * at_x;
    if constexpr (has(kVectors, kY)) sum += y * at_y;
    if constexpr (has(kVectors, kS)) sum += s * at_s;
    return sum;
  }
};

template <class Real>
struct RowGradients {
  Combination<Real> x, y;
  Real c;
};

// The factor that keeps a point of this length inside the ball once it is rounded. It mends
// rounding and is no part of the map, so it has no derivative.
template <class Real>
HYPERBOLIC_INLINE Real keep_inside(Real length, const Ball<Real>& ball) {
  const Real radius = ball.root_c * length;
  return select(radius > ball.ceiling, ball.ceiling / radius, Real(1));
}

}  // namespace hyperbolic
