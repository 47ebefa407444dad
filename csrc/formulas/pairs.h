// The distance of a pair as a function of t and c, and its derivatives. glossary.h defines the
// symbols. With t = |p_x - p_y|^2 a_x a_y,
//
//   d = 2 asinh(sqrt(c t)) / sqrt(c),   dt/dp_x = 2 a_x a_y (p_x - p_y),   dt/dlog(a_x) = t.
#pragma once

#include "formulas/real.h"

namespace hyperbolic {

// Returns the root of 0, or of a finite number that is not tiny. On a GPU this is far cheaper than
// sqrt.
template <class Real>
HYPERBOLIC_INLINE Real root_of(Real t) {
  return t * inverse_root(t + Real(kIsSingle<Real> ? 0x1p-126 : 0x1p-1022));
}

// This holds c, its root, and the inverse of that. Below kLeastRoot, no distance within the
// `FastRange` can tell the space from a flat one. So the root is clamped there, and c = 0 needs no
// formula of its own.
template <class Real>
struct Curvature {
  static constexpr double kLeastRoot = kIsSingle<Real> ? 0x1p-50 : 0x1p-300;
  Real c, root, inverse_root;

  template <class Value>
  HYPERBOLIC_INLINE explicit Curvature(const Curvature<Value>& other)
      : c(other.c), root(other.root), inverse_root(other.inverse_root) {}

  template <class Value>
  HYPERBOLIC_INLINE explicit Curvature(Value value) : c(value) {
    const Value floored =
        select(value < kLeastRoot * kLeastRoot, Value(kLeastRoot), square_root(value));
    root = floored;
    inverse_root = 1 / floored;
  }
};

// The first half of the distance's formula, which takes the square root. The second half is d =
// log1p(excess) / sqrt(c). The CPU runs the two in separate loops.
template <class Real>
struct DistanceRoots {
  Real slope;   // dd/dt = 1 / sqrt(t (1 + c t)), but finite where the points coincide
  Real excess;  // exp(d sqrt(c)) - 1 = 2 z^2 + 2 z sqrt(1 + z^2), with z^2 = c t

  HYPERBOLIC_INLINE DistanceRoots(Real t, const Curvature<Real>& curvature) {
    const Real growth = 1 + curvature.c * t, twice_root = 2 * curvature.root;
    slope = inverse_root(t * growth + Real(kIsSingle<Real> ? 0x1p-126 : 0x1p-1022));
    excess = t * (twice_root * growth * slope + twice_root * curvature.root);
  }
};

// The distance d of a pair, with its t and the slope dd/dt.
template <class Real>
struct Distance {
  Real t, d, slope;

  Distance() = default;
  HYPERBOLIC_INLINE Distance(Real t, Real d, Real slope) : t(t), d(d), slope(slope) {}
  HYPERBOLIC_INLINE Distance(Real t, const Curvature<Real>& curvature) : t(t) {
    const DistanceRoots<Real> roots(t, curvature);
    d = log_1p(roots.excess) * curvature.inverse_root;
    slope = roots.slope;
  }

  // The pair's value is d times this factor. The derivative of the value in d is the factor, or
  // twice that if `squared`. The factor is 0 where the points coincide, so their gradient is 0.
  HYPERBOLIC_INLINE Real factor(bool squared) const { return squared ? d : sign(d); }
  HYPERBOLIC_INLINE Real value(bool squared) const { return d * factor(squared); }

  // Returns dd/dc at fixed t. The closed form cancels as c t goes to 0, where a series takes over.
  HYPERBOLIC_INLINE Real slope_in_c(const Curvature<Real>& curvature) const {
    const Real u = curvature.c * t;
    const Real series = polynomial(u, -1. / 3, 3. / 10, -15. / 56, 35. / 144, -315. / 1408,
                                   693. / 3328, -1001. / 5120);
    return select(u < Real(kIsSingle<Real> ? 1. / 8 : 1. / 64), t * root_of(t) * series,
                  (t * slope - Real(0.5) * d) * curvature.inverse_root * curvature.inverse_root);
  }
};

// A pair in double precision and at any scale, for a row op or for an exact pair of a tile. As a
// function of t and c, the distance obeys d(r^2, c) = r d(1, c r^2). So it is evaluated at t = 1
// with a scaled curvature, and a tiny gap is never squared.
template <class Real>
struct ExactPair {
  Real gap, root_a;  // |p_x - p_y| and sqrt(a_x a_y)
  Real r;            // the root of t
  Curvature<Real> scaled;
  Distance<Real> unit;

  HYPERBOLIC_INLINE ExactPair(Real c, Real gap, Real root_a)
      : gap(gap), root_a(root_a), r(gap * root_a), scaled(c * r * r), unit(1, scaled) {}

  HYPERBOLIC_INLINE Real value(bool squared) const {
    const Real d = r * unit.d;
    return squared ? d * d : d;
  }

  struct Gradient {
    Real gap, log_a;  // the gradients of the gap, and of either point's log a
    Real c;           // the gradient of c at fixed t
  };

  HYPERBOLIC_INLINE Gradient gradient(Real weight, bool squared) const {
    const Real grad_d = squared ? weight * 2 * r * unit.d : weight;
    const Real grad_r = 2 * grad_d * unit.slope;
    return {grad_r * root_a, 0.5 * grad_r * r, grad_d * r * r * r * unit.slope_in_c(scaled)};
  }

  // Returns coordinates of the gradient of p_x, from those of p_x - p_y. A tiny gap is scaled up
  // first, since its inverse would overflow.
  template <class Coordinates>
  HYPERBOLIC_INLINE Coordinates along(const Gradient& grad, Coordinates difference) const {
    const Real scale = select(gap < 0x1p-500, Real(0x1p500), Real(1));
    return (scale * difference) * select(gap == 0, Real(0), grad.gap / (scale * gap));
  }
};

// The limits within which a point's pairs can be computed in T's precision and range.
template <class T>
struct FastRange {
  // Two points with no nonzero coordinate below this are either equal, or far enough apart for
  // their gap to be squared. A point that has such a coordinate gets the gap floor kTinyGap2.
  static constexpr T kTinyCoordinate = kIsSingle<T> ? 0x1p-27 : 0x1p-400;
  static constexpr T kTinyGap2 = kIsSingle<T> ? 0x1p-90 : 0x1p-890;

  // Returns whether the point can have fast pairs: t (1 + c t) stays finite for any two points that
  // pass. A NaN does not pass.
  static HYPERBOLIC_INLINE bool holds(double c, double norm2, double a) {
    constexpr double kMaxA = kIsSingle<T> ? 0x1p24 : 0x1p200;
    constexpr double kMaxScale = kIsSingle<T> ? 0x1p70 : 0x1p500;
    return a <= kMaxA && norm2 * a * a <= kMaxScale && c <= kMaxScale;
  }
};

}  // namespace hyperbolic
