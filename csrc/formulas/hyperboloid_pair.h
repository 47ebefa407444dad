// The distance d of two points on the hyperboloid, and its derivatives, in double precision.
//
// With the heights g = sqrt(1 + c|x|^2), everything follows from the vector s = x - (g_x / g_y) y:
//
//   S^2 = sinh^2(d sqrt(c)) / c = |s|^2 + c (y . s)^2
//   dd/dy = -s / S,   dd/dx = (g_y / g_x) s / S.
//
// Far from the origin, the rounding of g_x / g_y alone can make up most of the computed s. But that
// error moves s only along y. So each element of s is rounded just once, which keeps its part
// across y exact. Its part along y is then found again from the norms, in a form that does not
// cancel. The result is called the true s.
#pragma once

#include "formulas/real.h"

namespace hyperbolic {

// Returns sqrt(a^2 + b^2), even if the squares are out of range.
template <class Real>
HYPERBOLIC_INLINE Real hypotenuse(Real a, Real b) {
  const Real sum = a * a + b * b;
  const auto is_tiny = sum < 0x1p-900, is_huge = sum > 0x1p900;
  const Real scale = select(is_tiny, Real(0x1p600), select(is_huge, Real(0x1p-600), Real(1)));
  const Real unit = select(is_tiny, Real(0x1p-600), select(is_huge, Real(0x1p600), Real(1)));
  return square_root((scale * a) * (scale * a) + (scale * b) * (scale * b)) * unit;
}

// Returns the cosh of the number whose sinh is z.
template <class Real>
HYPERBOLIC_INLINE Real cosh_of(Real z) {
  return select(z > 0x1p100, z, square_root(1 + z * z));
}

// Returns asinh(z) / z, given cosh = sqrt(1 + z^2).
template <class Real>
HYPERBOLIC_INLINE Real asinh_ratio(Real z, Real cosh) {
  return select(z < Real(1e-9), Real(1), log_1p(z + z * (z / (1 + cosh))) / z);
}

// What is known of a pair before s = x + k y is formed. `of_x` and `of_y` are the two heights.
template <class Real>
struct Heights {
  Real c, root_c, xx, yy, of_x, of_y, k;

  HYPERBOLIC_INLINE Heights(Real c, Real root_c, Real xx, Real yy)
      : c(c),
        root_c(root_c),
        xx(xx),
        yy(yy),
        of_x(square_root(1 + c * xx)),
        of_y(square_root(1 + c * yy)),
        // k is exactly -1 for equal norms, even if the compiler fuses only one height's
        // multiply-add.
        k(select(xx == yy, Real(-1), -of_x / of_y)) {}
};

template <class Real>
class HyperboloidPair {
 public:
  // The gradient of x is `of_x` times `lift` times the true s, which is s + shift y. That of y has
  // `of_y` instead. `lift` is a power of two that keeps the inverse of a tiny S from overflowing.
  struct Gradient {
    Real of_x, of_y, shift, lift, c;
  };

  HYPERBOLIC_INLINE HyperboloidPair(const Heights<Real>& g, Real s_length, Real ys) : g_(g) {
    // Only a pair that `is_near` needs the true s. Below this bound on c|y|^2, the space is flat to
    // the last bit, and k is exact wherever that matters.
    const Real y_length = square_root(g.yy), per_length = 1 / y_length;
    const auto is_near = s_length < -g.k * y_length && g.c * g.yy > 0x1p-130;

    const Real along = ys * per_length, cosine = along / s_length;
    const Real sine2 = (1 - cosine) * (1 + cosine);
    const Real across = s_length * square_root(select(sine2 > 0, sine2, Real(0)));
    const Real x_along = along - g.k * y_length, beyond = along - (g.k + 1) * y_length;
    const Real per_spread = 1 / (x_along * g.of_y + y_length * g.of_x);
    const Real radial =
        beyond * ((x_along + y_length) * per_spread) - g.c * g.yy * per_spread * across * across;

    across_ = select(is_near, across, s_length);
    along_ = select(is_near, radial / g.of_y, Real(0));
    ys_ = select(is_near, along_ * y_length, ys);
    shift_ = select(is_near, (along_ - along) * per_length, Real(0));
    sinh_ = hypotenuse(across_, select(is_near, radial, g.root_c * ys));
    z_ = g.root_c * sinh_;
    cosh_ = cosh_of(z_);
  }

  HYPERBOLIC_INLINE Real distance() const { return sinh_ * asinh_ratio(z_, cosh_); }

  // These describe the true s: its squared norm, its dot product with y, and the multiple of y by
  // which it differs from the computed s.
  HYPERBOLIC_INLINE Real ss() const { return across_ * across_ + along_ * along_; }
  HYPERBOLIC_INLINE Real ys() const { return ys_; }
  HYPERBOLIC_INLINE Real shift() const { return shift_; }

  // These are the sinh and the cosh of d sqrt(c).
  HYPERBOLIC_INLINE Real sinh() const { return z_; }
  HYPERBOLIC_INLINE Real cosh() const { return cosh_; }

  // Returns the root of the pair kernels' t, which glossary.h defines.
  HYPERBOLIC_INLINE Real root_t() const { return sinh_ * inverse_root(2 + 2 * cosh_); }

  HYPERBOLIC_INLINE Gradient gradient(Real grad_d) const {
    const Real lift = select(sinh_ < 0x1p-500, Real(0x1p500), Real(1));
    const Real per_sinh = select(sinh_ == 0, Real(0), 1 / (lift * sinh_));
    const Real ratio = g_.of_y / g_.of_x;

    const Real across = lift * across_ * per_sinh, along = lift * along_ * per_sinh;
    const Real closed = (ratio * (across * across_ + along * along_) - distance()) / g_.c;
    // The closed form of the derivative in c cancels as c S^2 goes to 0. In the form below, c has
    // been divided out of each term.
    const Real series =
        polynomial(z_ * z_, 1. / 6, -3. / 40, 5. / 112, -35. / 1152, 63. / 2816, -231. / 13312);
    const Real small =
        sinh_ * ((g_.yy - g_.xx) / (g_.of_x * (g_.of_x + g_.of_y)) + sinh_ * sinh_ * series) -
        ratio * (lift * ys_ * per_sinh) * ys_;
    return {grad_d * per_sinh * ratio, -grad_d * per_sinh, shift_, lift,
            0.5 * grad_d * select(z_ < 1. / 16, small, closed)};
  }

 private:
  Heights<Real> g_;
  Real across_, along_;  // the true s, as two lengths at a right angle
  Real ys_, shift_;
  Real sinh_, z_, cosh_;  // S, sqrt(c) S, and sqrt(1 + c S^2)
};

}  // namespace hyperbolic
