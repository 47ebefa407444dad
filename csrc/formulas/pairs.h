// The distance of a pair, and its derivatives.
//
// The geometry gives each point a place p and a scale a. With t = |p_x - p_y|^2 a_x a_y,
//   d = 2 asinh(sqrt(c t)) / sqrt(c),   dt/dp_x = 2 a_x a_y (p_x - p_y),   dt/dlog(a_x) = t.
#pragma once

#include <stdint.h>

#include "formulas/real.h"

namespace hyperbolic {

// The root of 0, or of a finite number that is not tiny. On a GPU it is far cheaper than sqrt.
template <class Real>
HYPERBOLIC_INLINE Real root_of(Real t) {
  return t * inverse_root(t + Real(kIsSingle<Real> ? 0x1p-126 : 0x1p-1022));
}

// Below kLeastRoot no distance of a `FastRange` can tell the space from a flat one. So the root
// stops there, and c = 0 needs no formula of its own.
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

// The part of the distance that takes a root. What is left is a logarithm of `excess`.
template <class Real>
struct Spread {
  Real slope;   // dd/dt = 1 / sqrt(t (1 + c t)), but finite where the points coincide
  Real excess;  // exp(d sqrt(c)) - 1 = 2 z^2 + 2 z sqrt(1 + z^2), with z^2 = c t

  HYPERBOLIC_INLINE Spread(Real t, const Curvature<Real>& curvature) {
    const Real growth = 1 + curvature.c * t, twice_root = 2 * curvature.root;
    slope = inverse_root(t * growth + Real(kIsSingle<Real> ? 0x1p-126 : 0x1p-1022));
    excess = t * (twice_root * growth * slope + twice_root * curvature.root);
  }
};

// d or d^2 as a function of t and c.
template <class Real>
struct Distance {
  Real t, d, slope;

  Distance() = default;
  HYPERBOLIC_INLINE Distance(Real t, Real d, Real slope) : t(t), d(d), slope(slope) {}
  HYPERBOLIC_INLINE Distance(Real t, const Curvature<Real>& curvature) : t(t) {
    const Spread<Real> spread(t, curvature);
    d = log_1p(spread.excess) * curvature.inverse_root;
    slope = spread.slope;
  }

  // The value is d times this factor, and its slope in d the power times it. Both are 0 at t = 0.
  HYPERBOLIC_INLINE Real factor(bool squared) const { return squared ? d : sign(d); }
  HYPERBOLIC_INLINE Real value(bool squared) const { return d * factor(squared); }

  // dd/dc at fixed t. The closed form cancels as c t goes to 0.
  HYPERBOLIC_INLINE Real slope_in_c(const Curvature<Real>& curvature) const {
    const Real u = curvature.c * t;
    const Real series = polynomial(u, -1. / 3, 3. / 10, -15. / 56, 35. / 144, -315. / 1408,
                                   693. / 3328, -1001. / 5120);
    return select(u < Real(kIsSingle<Real> ? 1. / 8 : 1. / 64), t * root_of(t) * series,
                  (t * slope - Real(0.5) * d) * curvature.inverse_root * curvature.inverse_root);
  }
};

// A pair in double precision and at any scale: a row op's, or one that the fast path cannot serve.
// Since d(r^2, c) = r d(1, c r^2), no square of a tiny gap is ever needed.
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
    Real gap, log_a;  // either point's log a has the same
    Real c;           // at fixed t
  };

  HYPERBOLIC_INLINE Gradient gradient(Real weight, bool squared) const {
    const Real grad_d = squared ? weight * 2 * r * unit.d : weight;
    const Real grad_r = 2 * grad_d * unit.slope;
    return {grad_r * root_a, 0.5 * grad_r * r, grad_d * r * r * r * unit.slope_in_c(scaled)};
  }

  // Coordinates of p_x's gradient from those of p_x - p_y. The inverse of a tiny gap would
  // overflow.
  template <class Coordinates>
  HYPERBOLIC_INLINE Coordinates along(const Gradient& grad, Coordinates difference) const {
    const Real scale = select(gap < 0x1p-500, Real(0x1p500), Real(1));
    return (scale * difference) * select(gap == 0, Real(0), grad.gap / (scale * gap));
  }
};

// What the fast path may assume of a point, in T's precision and range.
template <class T>
struct FastRange {
  // Points with no smaller nonzero coordinate are either equal or far enough apart to square.
  static constexpr T kTinyCoordinate = kIsSingle<T> ? 0x1p-27 : 0x1p-400;
  static constexpr T kTinyGap2 = kIsSingle<T> ? 0x1p-90 : 0x1p-890;

  // Whether t (1 + c t) stays finite for any two points that pass. False for a NaN.
  static HYPERBOLIC_INLINE bool holds(double c, double norm2, double a) {
    constexpr double kMaxA = kIsSingle<T> ? 0x1p24 : 0x1p200;
    constexpr double kMaxScale = kIsSingle<T> ? 0x1p70 : 0x1p500;
    return a <= kMaxA && norm2 * a * a <= kMaxScale && c <= kMaxScale;
  }
};

// For words i < j in preorder, `lowest` is the least depth among the words i + 1 to j.
template <class Real>
HYPERBOLIC_INLINE Real path_length(Real depth_i, Real depth_j, Real lowest) {
  return depth_i + (depth_j + 2) - 2 * lowest;
}

}  // namespace hyperbolic
