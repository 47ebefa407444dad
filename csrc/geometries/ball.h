// The Poincare ball: p = x, and a is the inverse of the margin 1 - c|x|^2.
#pragma once

#include "geometries/geometry.h"
#include "space.h"

namespace hyperbolic {

// A point that is not strictly inside the ball has the margin `floor`: NaN, or else this.
constexpr double kMarginFloor = 1e-15;

template <class Real>
struct Margin {
  Real value;         // 1 - c|x|^2 inside the ball
  Real slope;         // of `value` in 1 - c|x|^2
  Real signed_value;  // 1 - c|x|^2 everywhere, unless the floor is NaN

  HYPERBOLIC_INLINE explicit Margin(Real margin, Real floor = NAN) {
    value = select(margin <= 0, floor, margin);
    slope = select(margin <= 0, Real(0), Real(1));
    signed_value = select(margin <= 0, margin + 0 * floor, margin);
  }

  // d log a / d (c|x|^2): a itself, or 0 where the floor holds it still.
  HYPERBOLIC_INLINE Real log_a_slope() const { return slope / value; }
};

// The pair kernels use it in double, and the row ops in whatever holds their scalars.
template <class Real>
struct Ball {
  static constexpr bool kStretches = false;
  Real c, root_c, clip, tangent_clip, ceiling, floor, min_radius;

  HYPERBOLIC_INLINE explicit Ball(const Space& space)
      : c(space.c()),
        root_c(square_root(space.c())),
        clip(space.clip.radius),
        tangent_clip(space.clip.tangent),
        ceiling(space.clip.ceiling),
        floor(space.is_floored ? kMarginFloor : NAN),
        min_radius(space.min_radius) {}

  HYPERBOLIC_INLINE Margin<Real> margin(Real norm2) const {
    return Margin<Real>(1 - c * norm2, floor);
  }

  // For kernels that compute in T.
  template <class T>
  HYPERBOLIC_INLINE Prepared before(double norm2) const {
    const double a = 1 / Margin<double>(1 - c * norm2).value;
    return {1, a, 0, FastRange<T>::holds(c, norm2, a)};
  }

  HYPERBOLIC_INLINE Joined after(double norm2, double /* x . grad_p */, double grad_log_a) const {
    if (grad_log_a == 0) return {1, 0, 0};  // even for a point outside, whose pairs were left out
    const double grad_c_norm2 = grad_log_a * margin(norm2).log_a_slope();
    return {1, 2 * c * grad_c_norm2, norm2 * grad_c_norm2};
  }

  // Coordinates of p_x - p_y from those of x and y.
  struct Difference {
    template <class Coordinates>
    HYPERBOLIC_INLINE Coordinates operator()(Coordinates x, Coordinates y) const {
      return x - y;
    }
  };

  struct Gradient : ExactPair<double>::Gradient {
    ExactPair<double> pair;

    template <class Coordinates>
    HYPERBOLIC_INLINE OfBoth<Coordinates> at(Coordinates x, Coordinates y) const {
      const Coordinates along = pair.along(*this, x - y);
      return {along, -along};
    }
  };

  struct Exact {
    ExactPair<double> pair;

    HYPERBOLIC_INLINE double root_t() const { return pair.r; }
    HYPERBOLIC_INLINE double value(bool squared) const { return pair.value(squared); }
    HYPERBOLIC_INLINE Gradient gradient(double weight, bool squared) const {
      return {pair.gradient(weight, squared), pair};
    }
  };

  // `points` has the `sum` and the `length` of any function of the two points' coordinates.
  template <class Points>
  HYPERBOLIC_INLINE Exact exact(const Points& points, double norm2_x, double norm2_y) const {
    const double margins = margin(norm2_x).value * margin(norm2_y).value;
    return {{c, points.length(Difference{}), inverse_root(margins)}};
  }
};

}  // namespace hyperbolic
