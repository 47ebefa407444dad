// What the row ops of row_ops/ are made of. glossary.h defines the symbols.
//
// Every row op is a few dot products, some scalar work in double precision, and a linear
// combination of its vectors. The kernels do the first and the last. The op is a struct that does
// the scalar work, with these members:
//
//   a base `RowFormula`        says what it takes and gives.
//   a constructor              takes the `Norms` and the `Ball`. An op that forms s sets `k` there.
//   forward(s_dots)            returns the coefficients of the result.
//   backward(s_dots, g_dots)   returns the coefficients of both gradients, and the gradient of c.
//
// The vectors are the inputs x and y, the incoming gradient g, and s = x + k y. When s is small it
// is formed element by element, because near the boundary what matters of it would be lost in the
// rounding of the dot products of x and y.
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

// A set of the four vectors is a union of these bits.
constexpr int kG = 1, kX = 2, kY = 4, kS = 8;
HYPERBOLIC_INLINE constexpr bool has(int vectors, int any) { return (vectors & any) != 0; }

// The base of every row op, which says what follows from its shape.
template <RowShape kShapeOfOp>
struct RowFormula {
  static constexpr RowShape kShape = kShapeOfOp;

  // An op sets this if s must be formed in double precision and rounded once, even for a gradient.
  // Such an op may also use x . y to pick its k.
  static constexpr bool kNeedsExactS = false;
  // An op sets this if, for float32 rows and an s that is not small, the dot products of s may be
  // derived from those of x and y. They then lose 2 of float64's 16 digits.
  static constexpr bool kMayExpandLargeS = false;
  // An op sets this if it knows k before any norm, and uses only xx and yy of the norms.
  static constexpr bool kHasFixedK = false;
  // An op sets this if it takes a number for each row besides c, which is called its factor.
  static constexpr bool kTakesFactor = false;

  static constexpr bool kFormsS = kShape == RowShape::kCombine || kShape == RowShape::kCompare;
  static constexpr bool kTakesY = kFormsS || kShape == RowShape::kRescale;
  static constexpr bool kGivesNumber = kShape == RowShape::kMeasure || kShape == RowShape::kCompare;
  static constexpr bool kGivesX = kShape == RowShape::kCombine || kShape == RowShape::kMap;
  static constexpr bool kGivesY = kShape == RowShape::kRescale;
  // These are the sets of vectors that the result and the two gradients are combinations of.
  static constexpr int kOfResult = (kGivesY ? kY : kX) | (kFormsS ? kS : 0);
  static constexpr int kOfGradX = (kGivesX ? kG : 0) | kX | (kFormsS ? kS : 0);
  static constexpr int kOfGradY = (kGivesNumber ? 0 : kG) | kY | (kFormsS ? kS : 0);
};

template <class Real>
struct Norms {
  Real xx, x_length, yy, y_length;
  // Only kCombine gets this. It is free of the rounding of xx, which a long step would magnify.
  Real x_margin;
  Real xy;      // only with kNeedsExactS
  Real factor;  // only with kTakesFactor
};

// The dot products of s with itself, with x and with y, and its length.
template <class Real>
struct SDots {
  Real ss, xs, ys, s_length;
};

// The dot products of g with x, y and s. If the op gives a number, `x` holds g itself.
template <class Real>
struct GradDots {
  Real x, y, s;
};

// The coefficients of a linear combination. If the op gives a number, `x` holds that number.
template <class Real>
struct Combination {
  Real g = 0, x = 0, y = 0, s = 0;

  // Combines one element of each vector, or one SIMD vector of elements. Only the vectors in the
  // set `kVectors` count.
  template <int kVectors>
  HYPERBOLIC_INLINE Real apply(Real at_g, Real at_x, Real at_y, Real at_s) const {
    Real sum = -0.0;  // The compiler can drop an addition of -0, but not one of +0.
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
  Real c, factor = 0;
};

// Returns the factor that keeps a point of this length inside the ball once it is rounded. The
// factor only corrects for rounding and is no part of the map, so it has no derivative.
template <class Real>
HYPERBOLIC_INLINE Real keep_inside(Real length, const Ball<Real>& ball) {
  const Real radius = ball.root_c * length;
  return select(radius > ball.ceiling, ball.ceiling / radius, Real(1));
}

// The base of the ops that move a vector along its ray from the origin.
template <class Real>
struct RadialMap : RowFormula<RowShape::kMap> {
  Radial<Real> map;
  Real shrink;

  // This constructor is for a map whose result is a tangent vector.
  HYPERBOLIC_INLINE explicit RadialMap(const Radial<Real>& map) : map(map), shrink(1) {}

  // This one is for a map whose result is a point, which must stay inside the ball.
  HYPERBOLIC_INLINE RadialMap(const Radial<Real>& map, Real length, const Ball<Real>& ball)
      : map(map), shrink(keep_inside(map.scale * length, ball)) {}

  HYPERBOLIC_INLINE Combination<Real> forward(const SDots<Real>&) const {
    return {0, map.scale * shrink};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const SDots<Real>&, const GradDots<Real>& g) const {
    return {{map.scale, 2 * g.x * map.d_norm2}, {}, g.x * map.d_c};
  }
};

// The base of the ops that give the distance from the origin. That is the Euclidean length of the
// point's logarithmic map, times the hyperbolic length `unit` of a unit vector at the origin.
template <class Real>
struct RadialLength : RowFormula<RowShape::kMeasure> {
  Real length;
  Radial<Real> log;
  double unit;

  HYPERBOLIC_INLINE Combination<Real> forward(const SDots<Real>&) const {
    return {0, unit * length * log.scale};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const SDots<Real>&, const GradDots<Real>& g) const {
    const Real along = select(length == 0, Real(0), unit * g.x * log.slope / length);
    return {{0, along}, {}, unit * g.x * length * log.d_c};
  }
};

}  // namespace hyperbolic
