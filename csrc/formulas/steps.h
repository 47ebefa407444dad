// One row's step of Riemannian Adam or SGD. The kernels supply the row's dot products, and write
// the linear combinations that the step returns. glossary.h defines the symbols.
//
// Every vector of a step is a combination of the point x, the gradient and the momentum. The last
// two are first split, element by element, into a multiple of x and a part across x. Far out on the
// hyperboloid the multiple is huge, and would leave nothing of the other part in a dot product. x
// and the two parts across it, g and m, are called the frame.
#pragma once

#include "formulas/radial.h"

namespace hyperbolic {

// Returns 1 - decay^count, by repeated squaring. It keeps the differences from 1, which do not
// cancel however close to 1 the decay is.
HYPERBOLIC_INLINE double bias_correction(double decay, int64_t count) {
  double total = 0;
  for (double lost = 1 - decay; count > 0; count /= 2, lost *= 2 - lost) {
    if (count % 2) total += lost * (1 - total);
  }
  return total;
}

// The momentum becomes `momentum_decay` times itself plus `gradient_weight` times the Riemannian
// gradient. The point then moves against the gradient and the momentum, each at its rate. Adam
// divides that move by sqrt(variance_scale variance) + variance_eps.
struct StepRule {
  double weight_decay, momentum_decay, gradient_weight, gradient_rate, momentum_rate;
  double variance_decay, variance_eps, variance_scale = 1;

  // Applies Adam's bias corrections for the step of this number. The first has the number 1.
  HYPERBOLIC_INLINE void correct_bias(int64_t number) {
    momentum_rate /= bias_correction(momentum_decay, number);
    variance_scale = 1 / bias_correction(variance_decay, number);
  }
};

// The rule in Euclidean space, where each element has its own variance. Nothing there cancels, so
// it computes in the elements' type, as torch does. `Real` is that type, or a vector of it.
template <class Real>
class EuclideanRule {
 public:
  HYPERBOLIC_INLINE EuclideanRule(const StepRule& rule, bool is_adam)
      : has_decay_(rule.weight_decay != 0),
        is_adam_(is_adam),
        weight_decay_(rule.weight_decay),
        momentum_decay_(rule.momentum_decay),
        gradient_weight_(rule.gradient_weight),
        gradient_rate_(rule.gradient_rate),
        momentum_rate_(rule.momentum_rate),
        variance_decay_(rule.variance_decay),
        variance_weight_(1 - rule.variance_decay),
        root_of_scale_(::sqrt(rule.variance_scale)),
        variance_eps_(rule.variance_eps) {}

  HYPERBOLIC_INLINE void apply(Real& x, Real gradient, Real& momentum, Real& variance) const {
    if (has_decay_) gradient += weight_decay_ * x;  // Without it, an infinite x must stay so.
    momentum = momentum_decay_ * momentum + gradient_weight_ * gradient;
    Real move = gradient_rate_ * gradient + momentum_rate_ * momentum;
    if (is_adam_) {
      variance = variance_decay_ * variance + variance_weight_ * gradient * gradient;
      move = move / (root_of_scale_ * square_root(variance) + variance_eps_);
    }
    x = x - move;
  }

 private:
  const bool has_decay_, is_adam_;
  const Real weight_decay_, momentum_decay_, gradient_weight_, gradient_rate_, momentum_rate_;
  const Real variance_decay_, variance_weight_, root_of_scale_, variance_eps_;
};

// A vector, as its coefficients in the frame.
template <class Real>
struct InFrame {
  Real x, g, m;

  HYPERBOLIC_INLINE InFrame operator+(const InFrame& v) const {
    return {x + v.x, g + v.g, m + v.m};
  }
  HYPERBOLIC_INLINE InFrame operator*(Real k) const { return {k * x, k * g, k * m}; }
  HYPERBOLIC_INLINE InFrame plus_x(Real k) const { return {x + k, g, m}; }
};

// Returns the multiple of x in a vector, given their dot product. A point that is nearly 0 has no
// direction to split by.
template <class Real>
HYPERBOLIC_INLINE Real multiple_of_x(Real dot, Real xx) {
  return select(xx > 0x1p-600, dot / xx, Real(0));
}

// The dot products of the frame, and the multiples of x that were taken out of the two vectors.
template <class Real>
struct Frame {
  Real xx, x_in_gradient, x_in_momentum;
  Real gg, gm, mm;  // of the parts across x

  // Returns the dot product of the parts of u and v across x.
  HYPERBOLIC_INLINE Real across(const InFrame<Real>& u, const InFrame<Real>& v) const {
    return u.g * (v.g * gg + v.m * gm) + u.m * (v.g * gm + v.m * mm);
  }

  // Returns the squared norm, with a weight on the part along x. Rounding cannot make it negative.
  HYPERBOLIC_INLINE Real norm2(const InFrame<Real>& v, Real weight = 1) const {
    const Real rest = across(v, v);
    return v.x * v.x * xx * weight + select(rest < 0, Real(0), rest);
  }
};

// The numbers that a row has beside its vectors. One that it lacks is 0.
template <class Real>
struct RowNumbers {
  Real variance, grad_time, momentum_time;
};

// A row's state after the step.
template <class Real>
struct Stepped {
  InFrame<Real> x, momentum;
  Real x_time, momentum_time, variance;
};

// A step in the ball, with geoopt's two retractions. The new point is x plus the step, or else the
// exponential map of the step, and is then clipped.
template <class Real>
class OnBall {
 public:
  HYPERBOLIC_INLINE OnBall(const Ball<Real>& ball, const Frame<Real>& frame, bool follows_geodesic)
      : ball_(ball),
        frame_(frame),
        margin_(ball.margin(frame.xx)),
        a_(1 / margin_.value),
        follows_geodesic_(follows_geodesic) {}

  // Returns the Riemannian gradient, with the weight decay. `norm2` is the Riemannian one too.
  HYPERBOLIC_INLINE InFrame<Real> gradient(Real decay) const {
    return InFrame<Real>{frame_.x_in_gradient + decay, 1, 0} *
           (0.25 * margin_.value * margin_.value);
  }
  HYPERBOLIC_INLINE InFrame<Real> momentum() const { return {frame_.x_in_momentum, 0, 1}; }
  HYPERBOLIC_INLINE Real norm2(const InFrame<Real>& v) const {
    return 4 * a_ * a_ * frame_.norm2(v);
  }

  // Moves x by u to the new point y, and transports the momentum m there, which turns it by the
  // gyration gyr[y, -x]. That is written in terms of the gap y - x, so that none of its sums
  // cancels.
  HYPERBOLIC_INLINE Stepped<Real> move(InFrame<Real> u, const InFrame<Real>& m, Real) const {
    if (follows_geodesic_) u = geodesic_gap(u);
    const Real c = ball_.c, xx = frame_.xx, margin = margin_.signed_value;
    const Real radius2 = c * frame_.norm2(u.plus_x(1)), limit = ball_.clip;
    const auto is_clipped = radius2 > limit * limit;
    const Real shrink = select(is_clipped, limit * inverse_root(radius2), Real(1));
    const Real y_margin = 1 - select(is_clipped, limit * limit, radius2);

    const InFrame<Real> gap = (u * shrink).plus_x(shrink - 1);
    const Real gap2 = frame_.norm2(gap), xm = m.x * xx, gap_m = gap.x * xm + frame_.across(gap, m);
    const Real turn = 2 * c / Margin<Real>(margin * y_margin + c * gap2, kMarginFloor).value;
    const Real of_x = turn * (gap_m * margin - c * xm * gap2);
    const Real of_gap = turn * (c * xx * (2 * gap.x * xm - gap_m) - xm * margin);
    return {u.plus_x(1) * shrink, (m + gap * of_gap).plus_x(of_x) * (y_margin * a_), 0, 0, 0};
  }

 private:
  // Returns x (+) w - x, where (+) is Mobius addition and w is the exponential map of a u at the
  // origin. The margin of w equals the slope of that map.
  HYPERBOLIC_INLINE InFrame<Real> geodesic_gap(const InFrame<Real>& u) const {
    const Radial<Real> map = exp_scale(a_ * square_root(frame_.norm2(u)), ball_, Real(1));
    const InFrame<Real> w = u * (a_ * map.scale);
    const Real below = margin_.signed_value * map.slope + ball_.c * frame_.norm2(w.plus_x(1));
    return w.plus_x(ball_.c * frame_.norm2(w)) *
           (margin_.signed_value / Margin<Real>(below, kMarginFloor).value);
  }

  const Ball<Real>& ball_;
  const Frame<Real>& frame_;
  const Margin<Real> margin_;
  const Real a_;
  const bool follows_geodesic_;
};

// A step on the hyperboloid, by the exponential map and parallel transport. Vectors are given by
// their space coordinates.
//
// A point stops, and loses its momentum, where its image in the ball would pass the clip. One that
// starts beyond the clip goes no farther out.
template <class Real>
class OnHyperboloid {
 public:
  // geoopt starts SGD's momentum as the Euclidean gradient, which is not tangent. So a momentum
  // that comes with a time coordinate may hold a multiple `normal_` of the point, which is carried
  // along. A multiple within the relative error `rounding` counts as 0.
  HYPERBOLIC_INLINE OnHyperboloid(const Ball<Real>& ball, const Frame<Real>& frame,
                                  const RowNumbers<Real>& numbers, bool has_time, double rounding)
      : ball_(ball),
        frame_(frame),
        height2_(1 + ball.c * frame.xx),
        per_height2_(1 / height2_),
        time_(square_root(height2_) / ball.root_c),
        x_in_gradient_(frame.x_in_gradient + numbers.grad_time / time_) {
    if (!has_time) return;
    const Real of_time = numbers.momentum_time * time_, of_space = frame.x_in_momentum * frame.xx;
    const Real excess = of_time - of_space;
    const Real terms2 = of_time * of_time + frame.xx * frame.norm2({frame.x_in_momentum, 0, 1});
    normal_ = select(excess * excess > rounding * rounding * terms2, ball.c * excess, Real(0));
  }

  // The weight decay acts on the time coordinate too, which doubles its effect.
  HYPERBOLIC_INLINE InFrame<Real> gradient(Real decay) const {
    return {(x_in_gradient_ + 2 * decay) * height2_, 1, 0};
  }
  HYPERBOLIC_INLINE InFrame<Real> momentum() const {
    return {frame_.x_in_momentum - normal_, 0, 1};
  }
  HYPERBOLIC_INLINE Real norm2(const InFrame<Real>& v) const {
    return frame_.norm2(v, per_height2_);
  }

  HYPERBOLIC_INLINE Stepped<Real> move(const InFrame<Real>& u, const InFrame<Real>& m,
                                       Real momentum_decay) const {
    const Real c = ball_.c, xx = frame_.xx, z = square_root(c * norm2(u));
    const Decay<Real> e = decay(select(z > kLongestMove, Real(kLongestMove), z));
    const Real half_growth = 0.5 / e.left, cosh = half_growth + 0.5 * e.left;
    const Real sinh_ratio = select(z < 1e-9, Real(1), half_growth * e.lost * (1 + e.left) / z);
    const InFrame<Real> y = (u * sinh_ratio).plus_x(cosh);

    const Real um = u.x * m.x * xx * per_height2_ + frame_.across(u, m);
    const Real farthest = 2 * ball_.clip / ((1 - ball_.clip) * (1 + ball_.clip));
    const Real most2 = select(c * xx > farthest * farthest, c * xx, farthest * farthest),
               yy = frame_.norm2(y);
    const auto stops = c * yy > most2;
    const Real shrink2 = select(stops, most2 / (c * yy), Real(1));
    const InFrame<Real> carried =
        (m + y.plus_x(1) * (c * sinh_ratio * um / (1 + cosh))) * select(stops, Real(0), Real(1));
    const Real y_time = square_root(1 / c + shrink2 * yy), normal = momentum_decay * normal_;
    const Real carried_time = (y.x * carried.x * xx + frame_.across(y, carried)) / y_time;
    return {y * square_root(shrink2), carried.plus_x(normal), y_time, carried_time + normal * time_,
            0};
  }

 private:
  // A step of this length passes every clip already, and a far longer one would overflow.
  static constexpr double kLongestMove = 200;

  const Ball<Real>& ball_;
  const Frame<Real>& frame_;
  const Real height2_, per_height2_, time_, x_in_gradient_;
  Real normal_ = 0;
};

// Applies the rule to one row. `at` is an `OnBall` or an `OnHyperboloid`.
template <class Real, class At>
HYPERBOLIC_INLINE Stepped<Real> step_at(const At& at, const StepRule& rule, Real variance,
                                        bool is_adam) {
  const InFrame<Real> gradient = at.gradient(rule.weight_decay);
  const InFrame<Real> momentum =
      at.momentum() * rule.momentum_decay + gradient * rule.gradient_weight;
  variance = rule.variance_decay * variance + (1 - rule.variance_decay) * at.norm2(gradient);
  const Real factor =
      is_adam ? -1 / (square_root(rule.variance_scale * variance) + rule.variance_eps) : -1;
  const InFrame<Real> u = gradient * rule.gradient_rate + momentum * rule.momentum_rate;
  Stepped<Real> stepped = at.move(u * factor, momentum, rule.momentum_decay);
  stepped.variance = variance;
  return stepped;
}

}  // namespace hyperbolic
