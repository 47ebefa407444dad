// The hyperboloid, in space coordinates. With g = sqrt(1 + c|x|^2), p = x / (1 + g) is the same
// point in the ball, and a = (1 + g) / 2 never comes from a rounded p.
#pragma once

#include "formulas/hyperboloid_pair.h"
#include "geometries/geometry.h"
#include "space.h"

namespace hyperbolic {

template <class Real>
struct Hyperboloid {
  static constexpr bool kStretches = true;
  Real c, root_c;

  HYPERBOLIC_INLINE explicit Hyperboloid(const Space& space)
      : c(space.c()), root_c(square_root(space.c())) {}

  // p is rounded to T, so the gap of a fast pair must not be too small a share of it.
  template <class T>
  HYPERBOLIC_INLINE Prepared before(double norm2) const {
    constexpr double kLeastShare = kIsSingle<T> ? 0x1p-8 : 0x1p-16;
    const double a = 0.5 + 0.5 * square_root(1 + c * norm2), stretch = 0.5 / a;
    const double p_norm2 = stretch * stretch * norm2;
    return {stretch, a, kLeastShare * p_norm2, FastRange<T>::holds(c, p_norm2, a)};
  }

  HYPERBOLIC_INLINE Joined after(double norm2, double x_dot_grad_p, double grad_log_a) const {
    if (!(norm2 < INFINITY)) return {0, 0, 0};  // It had no fast pair.
    const double g = square_root(1 + c * norm2), stretch = 1 / (1 + g);
    const double grad_c_norm2 = (grad_log_a - stretch * x_dot_grad_p) * stretch / (2 * g);
    return {stretch, 2 * c * grad_c_norm2, norm2 * grad_c_norm2};
  }

  struct Gradient {
    static constexpr double log_a = 0;
    double c, k;
    HyperboloidPair<double>::Gradient of;

    template <class Coordinates>
    HYPERBOLIC_INLINE OfBoth<Coordinates> at(Coordinates x, Coordinates y) const {
      const Coordinates s = of.lift * (exact_multiply_add(Coordinates(k), y, x) + of.shift * y);
      return {of.of_x * s, of.of_y * s};
    }
  };

  struct Exact {
    double k;
    HyperboloidPair<double> pair;

    HYPERBOLIC_INLINE double root_t() const { return pair.root_t(); }
    HYPERBOLIC_INLINE double value(bool squared) const {
      const double d = pair.distance();
      return squared ? d * d : d;
    }
    HYPERBOLIC_INLINE Gradient gradient(double weight, bool squared) const {
      const auto of = pair.gradient(squared ? 2 * pair.distance() * weight : weight);
      return {of.c, k, of};
    }
  };

  template <class Points>
  HYPERBOLIC_INLINE Exact exact(const Points& points, double norm2_x, double norm2_y) const {
    const Heights<double> g(c, root_c, norm2_x, norm2_y);
    return {g.k, {g, points.length(Difference<false>{g.k}), points.sum(Difference<true>{g.k})}};
  }

 private:
  // Coordinates of s = x + k y, or the terms of y . s.
  template <bool kTimesY>
  struct Difference {
    double k;

    template <class Coordinates>
    HYPERBOLIC_INLINE Coordinates operator()(Coordinates x, Coordinates y) const {
      const Coordinates s = exact_multiply_add(Coordinates(k), y, x);
      return kTimesY ? y * s : s;
    }
  };
};

}  // namespace hyperbolic
