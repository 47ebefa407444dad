// The Poincare ball as a geometry: p is x, and a is the inverse of the margin 1 - c|x|^2.
// geometry.h says what each member is for, and glossary.h defines the symbols.
#pragma once

#include "geometries/geometry.h"
#include "space.h"

namespace hyperbolic {

// A point that is not strictly inside the ball has a NaN margin. In a `floored` call it has this
// one instead, as in geoopt.
constexpr double kMarginFloor = 1e-15;

template <class Real>
struct Margin {
  Real value;         // 1 - c|x|^2 inside the ball, and the floor elsewhere
  Real slope;         // the derivative of `value` in 1 - c|x|^2: 1 inside, and 0 elsewhere
  Real signed_value;  // 1 - c|x|^2 everywhere, unless the floor is NaN

  HYPERBOLIC_INLINE explicit Margin(Real margin, Real floor = NAN) {
    value = select(margin <= 0, floor, margin);
    slope = select(margin <= 0, Real(0), Real(1));
    signed_value = select(margin <= 0, margin + 0 * floor, margin);
  }

  // Returns the derivative of log a in c|x|^2. That is a itself, or 0 where the margin is floored.
  HYPERBOLIC_INLINE Real log_a_slope() const { return slope / value; }
};

// The pair kernels use this class in double. The row ops and the steps use it in their `Real`, and
// also read the limits that space.h describes.
template <class Real>
struct Ball {
  static constexpr bool kMapsToBall = false;
  Real c, root_c, clip, tangent_clip, ceiling, floor, min_radius;

  HYPERBOLIC_INLINE Ball(const Space& space, double c)
      : c(c),
        root_c(square_root(c)),
        clip(space.clip().radius),
        tangent_clip(space.clip().tangent),
        ceiling(space.ceiling),
        floor(space.is_floored ? kMarginFloor : NAN),
        min_radius(space.min_radius) {}

  HYPERBOLIC_INLINE Margin<Real> margin(Real norm2) const {
    return Margin<Real>(1 - c * norm2, floor);
  }

  // T is the type in which the kernel computes its fast pairs.
  template <class T>
  HYPERBOLIC_INLINE PreparedPoint prepare(double norm2) const {
    const double a = 1 / Margin<double>(1 - c * norm2).value;
    return {1, a, 0, FastRange<T>::holds(c, norm2, a)};
  }

  template <class T>
  static HYPERBOLIC_INLINE T to_p(T /* to_ball */, T x) {
    return x;
  }

  HYPERBOLIC_INLINE PointGradient point_gradient(double norm2, double /* x . grad_p */,
                                                 double grad_log_a) const {
    // This also serves a point outside the ball, all of whose pairs were left out.
    if (grad_log_a == 0) return {1, 0, 0};
    const double grad_c_norm2 = grad_log_a * margin(norm2).log_a_slope();
    return {1, 2 * c * grad_c_norm2, norm2 * grad_c_norm2};
  }

  // Gives coordinates of p_x - p_y from those of x and y.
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

  template <class Points>
  HYPERBOLIC_INLINE Exact exact(const Points& points, double norm2_x, double norm2_y) const {
    const double margins = margin(norm2_x).value * margin(norm2_y).value;
    return {{c, length_over(points, Difference{}), inverse_root(margins)}};
  }
};

}  // namespace hyperbolic
