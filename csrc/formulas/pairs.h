// The distance of a pair, its derivatives, and the penalties on it.
//
// With a = 1 / (1 - c|x|^2) per point and t = |x - y|^2 a_x a_y per pair,
//   d = 2 asinh(sqrt(c t)) / sqrt(c),   dt/dx = 2 a_x a_y (x - y) + 2 c t a_x x.
#pragma once

#include <stdint.h>

#include "formulas/real.h"

namespace hyperbolic {

template <class Real>
struct Curvature {
  Real c, root, inverse_root;

  template <class Value>
  HYPERBOLIC_INLINE explicit Curvature(Value value)
      : c(value), root(square_root(value)), inverse_root(1 / square_root(value)) {}
};

// d or d^2 as a function of t and c.
template <class Real>
struct Distance {
  Real t, d;
  Real slope;  // dd/dt = 1 / sqrt(t (1 + c t)), taken as 0 where the points coincide

  HYPERBOLIC_INLINE Distance(Real t, const Curvature<Real>& curvature) : t(t) {
    const Real radicand = t * (1 + curvature.c * t);
    slope = select(t == 0, Real(0), inverse_root(radicand));
    // 2 asinh(z) = log1p(2 z^2 + 2 z sqrt(1 + z^2)); the first two terms of log1p reach c = 0.
    const Real flat = 2 * (curvature.root * t + radicand * slope);
    const Real y = curvature.root * flat;
    d = select(y < Real(kIsSingle<Real> ? 1e-4 : 1e-8), flat * (1 - Real(0.5) * y),
               log_1p(y) * curvature.inverse_root);
  }

  HYPERBOLIC_INLINE Real value(bool squared) const { return squared ? d * d : d; }

  // d value / dd
  HYPERBOLIC_INLINE Real outer_slope(bool squared) const { return squared ? d + d : Real(1); }

  // dd/dc at fixed t. The closed form cancels as c t goes to 0.
  HYPERBOLIC_INLINE Real slope_in_c(const Curvature<Real>& curvature) const {
    const Real u = curvature.c * t;
    const Real series = polynomial(u, -1. / 3, 3. / 10, -15. / 56, 35. / 144, -315. / 1408,
                                   693. / 3328, -1001. / 5120);
    return select(u < Real(kIsSingle<Real> ? 1. / 8 : 1. / 64), t * square_root(t) * series,
                  (t * slope - Real(0.5) * d) * curvature.inverse_root * curvature.inverse_root);
  }
};

// A pair in double precision and at any scale: a row op's, or one that the fast path cannot serve.
// Since d(r^2, c) = r d(1, c r^2), no square of a tiny gap is ever needed.
template <class Real>
struct ExactPair {
  Real c, gap, stretch, r;
  Real a_x, a_y;  // of the margins that move with their points, and 0 for a floored one
  Curvature<Real> scaled;
  Distance<Real> unit;

  HYPERBOLIC_INLINE ExactPair(Real c, Real gap, const Margin<Real>& x, const Margin<Real>& y)
      : c(c),
        gap(gap),
        stretch(inverse_root(x.value * y.value)),
        r(gap * stretch),
        a_x(x.slope / x.value),
        a_y(y.slope / y.value),
        scaled(c * r * r),
        unit(1, scaled) {}

  HYPERBOLIC_INLINE Real value(bool squared) const {
    const Real d = r * unit.d;
    return squared ? d * d : d;
  }

  // grad x = along (x - y) / gap + radial a_x x, and the same for y with the roles swapped.
  struct Gradient {
    Real along, radial, c;
  };

  HYPERBOLIC_INLINE Gradient gradient(Real weight, bool squared, Real norm2_x, Real norm2_y) const {
    const Real grad_d = squared ? weight * 2 * r * unit.d : weight;
    const Real grad_r = 2 * grad_d * unit.slope;
    return {grad_r * stretch, grad_r * r * c,
            grad_d * r * r * r * unit.slope_in_c(scaled) +
                0.5 * grad_r * r * (a_x * norm2_x + a_y * norm2_y)};
  }

  // The first of those terms for coordinates of x - y. The inverse of a tiny gap would overflow.
  template <class Coordinates>
  HYPERBOLIC_INLINE Coordinates along(const Gradient& grad, Coordinates difference) const {
    const Real scale = select(gap < 0x1p-500, Real(0x1p500), Real(1));
    return (scale * difference) * select(gap == 0, Real(0), grad.along / (scale * gap));
  }
};

// What the fast path may assume of a point, in T's precision and range.
template <class T>
struct FastRange {
  // Points with no smaller nonzero coordinate are either equal or far enough apart to square.
  static constexpr T kTinyCoordinate = kIsSingle<T> ? 0x1p-27 : 0x1p-400;
  static constexpr T kHugeCoordinate = kIsSingle<T> ? 0x1p40 : 0x1p260;  // fails `holds`
  static constexpr T kTinyGap2 = kIsSingle<T> ? 0x1p-90 : 0x1p-890;

  // Whether t (1 + c t) stays finite for any two points that pass. False outside the ball.
  static HYPERBOLIC_INLINE bool holds(double c, double norm2, double a) {
    constexpr double kMaxA = kIsSingle<T> ? 0x1p24 : 0x1p200;
    constexpr double kMaxScale = kIsSingle<T> ? 0x1p70 : 0x1p500;
    return a <= kMaxA && norm2 * a * a <= kMaxScale && c <= kMaxScale;
  }
};

// A pair's share of a loss, and the derivative of that share in the pair's value.
template <class Real>
struct Term {
  Real loss, weight;

  HYPERBOLIC_INLINE Term operator+(const Term& other) const {
    return {loss + other.loss, weight + other.weight};
  }
};

template <class Real>
HYPERBOLIC_INLINE Term<Real> penalty(Real value, Real target, bool l2) {
  const Real residual = value - target;
  if (l2) return {residual * residual, residual + residual};
  const Real sign = select(residual > 0, Real(1), select(residual < 0, Real(-1), residual));
  return {residual * sign, sign};
}

// As `penalty`, but a negative target leaves the pair out, whatever its value.
template <class Real>
HYPERBOLIC_INLINE Term<Real> optional_penalty(Real value, Real target, bool l2) {
  const Term<Real> term = penalty(value, target, l2);
  return {select(target < 0, Real(0), term.loss), select(target < 0, Real(0), term.weight)};
}

// For words i < j in preorder, `lowest` is the least depth among the words i + 1 to j.
template <class Real>
HYPERBOLIC_INLINE Real path_length(Real depth_i, Real depth_j, Real lowest) {
  return (depth_i + 2) + depth_j - 2 * lowest;
}

}  // namespace hyperbolic
