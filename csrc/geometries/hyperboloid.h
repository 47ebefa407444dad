// The hyperboloid as a geometry, with each point x given by its space coordinates. geometry.h says
// what each member is for, and glossary.h defines the symbols.
//
// With the height g = sqrt(1 + c|x|^2), the same point in the ball is p = x / (1 + g). Its a is (1
// + g) / 2, which is computed from x, and so does not suffer from the rounding of p.
#pragma once

#include "formulas/hyperboloid_pair.h"
#include "geometries/geometry.h"
#include "space.h"

namespace hyperbolic {

template <class Real>
struct Hyperboloid {
  static constexpr bool kMapsToBall = true;
  Real c, root_c;

  HYPERBOLIC_INLINE Hyperboloid(const Space&, double c) : c(c), root_c(square_root(c)) {}

  // p is rounded to T, so the gap2 of a fast pair must not be too small a fraction of |p|^2.
  template <class T>
  HYPERBOLIC_INLINE PreparedPoint prepare(double norm2) const {
    constexpr double kLeastFraction = kIsSingle<T> ? 0x1p-8 : 0x1p-16;
    const double a = 0.5 + 0.5 * square_root(1 + c * norm2), to_ball = 0.5 / a;
    const double p_norm2 = to_ball * to_ball * norm2;
    return {to_ball, a, kLeastFraction * p_norm2, FastRange<T>::holds(c, p_norm2, a)};
  }

  template <class T>
  static HYPERBOLIC_INLINE T to_p(T to_ball, T x) {
    return to_ball * x;
  }

  HYPERBOLIC_INLINE PointGradient point_gradient(double norm2, double x_dot_grad_p,
                                                 double grad_log_a) const {
    if (!(norm2 < INFINITY)) return {0, 0, 0};  // Such a point had no fast pair.
    const double g = square_root(1 + c * norm2), to_ball = 1 / (1 + g);
    const double grad_c_norm2 = (grad_log_a - to_ball * x_dot_grad_p) * to_ball / (2 * g);
    return {to_ball, 2 * c * grad_c_norm2, norm2 * grad_c_norm2};
  }

  // An exact pair works with s = x + k y, which formulas/hyperboloid_pair.h explains.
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
    return {g.k,
            {g, length_over(points, Difference<false>{g.k}), points.sum(Difference<true>{g.k})}};
  }

 private:
  // Gives coordinates of s, or with `kTimesY` the terms of the dot product y . s.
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
