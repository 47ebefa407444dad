// What batch norm computes for one point, on the CPU and in CUDA. ops/batch_norm.h has the kernels'
// arguments, and says how the stages below follow each other.
//
// Everything happens on the hyperboloid, to which a point of the ball is first lifted. With (+) for
// gyro-addition, a point x becomes
//
//   z = -mean (+) x,   w = scale (x) z,   out = bias (+) w.
//
// Far from the origin the terms of z cancel. So x is split into its part along the mean's
// direction, and the vector `across` that is left. The latter is formed element by element.
//
// A kernel takes each point's `Dots`, and hands them to a stage. The stage answers with numbers,
// and with linear combinations of five vectors, which the kernel writes out or sums over points.
#pragma once

#include "formulas/hyperboloid_radial.h"

namespace hyperbolic::batch_norm {

// A set of the five vectors is a union of these bits. `grad` is the gradient of the point's result.
// `pull` is what the mean's gradient adds to that of every z. The last three are shared by all
// points.
constexpr int kAcross = 1, kGrad = 2, kMean = 4, kBias = 8, kPull = 16;

// Holds either one element of each vector, or the coefficients of a linear combination.
template <class Real>
struct Vectors {
  Real across, grad, mean, bias, pull;

  // Combines the elements `at` of the vectors in the set `kUsed`, with these coefficients.
  template <int kUsed>
  HYPERBOLIC_INLINE Real combine(const Vectors& at) const {
    Real sum = across * at.across;
    if constexpr ((kUsed & kGrad) != 0) sum += grad * at.grad;
    if constexpr ((kUsed & kMean) != 0) sum += mean * at.mean;
    if constexpr ((kUsed & kBias) != 0) sum += bias * at.bias;
    if constexpr ((kUsed & kPull) != 0) sum += pull * at.pull;
    return sum;
  }
};

// The dot products among the shared vectors.
struct SharedDots {
  double mean_mean = 0, mean_bias = 0, mean_pull = 0, bias_bias = 0;

  HYPERBOLIC_INLINE void add(const Vectors<double>& at) {
    mean_mean += at.mean * at.mean, mean_bias += at.mean * at.bias;
    mean_pull += at.mean * at.pull, bias_bias += at.bias * at.bias;
  }
};

// A point's dot products, before any lift. They take two passes, since `across` needs x_mean.
template <class Real>
struct Dots {
  Real x_x = 0, x_mean = 0, grad_mean = 0, grad_bias = 0;
  Real across_across = 0, across_grad = 0, across_bias = 0, across_pull = 0;

  // In this pass `at.across` is still the element of x.
  HYPERBOLIC_INLINE void add_first(const Vectors<Real>& at) {
    x_x += at.across * at.across, x_mean += at.across * at.mean;
    grad_mean += at.grad * at.mean, grad_bias += at.grad * at.bias;
  }

  HYPERBOLIC_INLINE void add_second(const Vectors<Real>& at) {
    across_across += at.across * at.across, across_grad += at.across * at.grad;
    across_bias += at.across * at.bias, across_pull += at.across * at.pull;
  }
};

// The numbers that all points share. A name with `along` is a component in the mean's direction.
template <class Real>
struct Batch {
  Ball<Real> ball;
  bool is_ball;
  // These are the mean's. A mean that is too short to have a direction has 0 for the first two.
  Real length, per_length, height;
  Real bias_bias, bias_height, bias_along, pull_along;
  Real scale;
  Real grad_distance;  // what the deviation's gradient adds to that of each distance from the mean

  HYPERBOLIC_INLINE Batch(const Space& space, const SharedDots& dots, double scale,
                          double grad_distance)
      : ball(space, space.c(0)),
        is_ball(space.geometry == GeometryName::kBall),
        length(dots.mean_mean < 0x1p-900 ? 0 : square_root(dots.mean_mean)),
        per_length(select(length == 0, Real(0), 1 / length)),
        height(square_root(1 + ball.c * dots.mean_mean)),
        bias_bias(dots.bias_bias),
        bias_height(square_root(1 + ball.c * bias_bias)),
        bias_along(dots.mean_bias * per_length),
        pull_along(dots.mean_pull * per_length),
        scale(scale),
        grad_distance(grad_distance) {}

  // Returns the k for which across = x + k mean.
  HYPERBOLIC_INLINE Real k(const Dots<Real>& dots) const {
    return -(dots.x_mean * per_length) * per_length;
  }
};

// The point on the hyperboloid, which is `lift` times x.
template <class Real>
struct Lifted {
  Real lift, height, along, across2;

  HYPERBOLIC_INLINE Lifted(const Batch<Real>& batch, const Dots<Real>& dots)
      : lift(batch.is_ball ? 2 / batch.ball.margin(dots.x_x).value : Real(1)),
        height(batch.is_ball ? lift - 1 : square_root(1 + batch.ball.c * dots.x_x)),
        along(lift * dots.x_mean * batch.per_length),
        across2(lift * lift * dots.across_across) {}
};

// The centred point z. Its part across the mean's direction is that of the lifted point.
template <class Real>
struct Centred {
  Lifted<Real> x;
  Real along, zz, length, height;
  Radial<Real> log;

  HYPERBOLIC_INLINE Centred(const Batch<Real>& batch, const Dots<Real>& dots) : x(batch, dots) {
    // On the mean's side of the origin forth - back cancels, but forth^2 - back^2 factors.
    const Real m = batch.length, forth = x.along * batch.height, back = m * x.height;
    const Real per_sum = 1 / (forth + back);
    const Real factored =
        (x.along - m) * ((x.along + m) * per_sum) - batch.ball.c * m * (m * per_sum) * x.across2;
    along = select(x.along > 0, factored, forth - back);
    zz = x.across2 + along * along;
    length = square_root(zz);
    height = cosh_of(batch.ball.root_c * length);
    log = asinh_scale(length, batch.ball);
  }

  // Returns 1 / |z|. At z = 0 the distance has a kink, and is given the gradient 0.
  HYPERBOLIC_INLINE Real per_length() const { return select(length == 0, Real(0), 1 / length); }
};

// The result, which is to_ball (of_z z + of_bias bias). On the hyperboloid, to_ball is 1.
template <class Real>
struct Normalised {
  Centred<Real> z;
  Real stretch;      // w is the exponential map of stretch z.
  Radial<Real> exp;  // Its slope is the height of w.
  Real of_z, bias_z, of_bias, height, to_ball;

  HYPERBOLIC_INLINE Normalised(const Batch<Real>& batch, const Dots<Real>& dots)
      : z(batch, dots),
        stretch(batch.scale * z.log.scale),
        exp(sinh_scale(select(stretch < 0, -stretch, stretch) * z.length, batch.ball)),
        of_z(stretch * exp.scale),
        bias_z(z.x.lift * dots.across_bias + z.along * batch.bias_along),
        of_bias(exp.slope + batch.ball.c * of_z * bias_z / (1 + batch.bias_height)),
        height(batch.bias_height * exp.slope + batch.ball.c * of_z * bias_z),
        to_ball(batch.is_ball ? 1 / (1 + height) : Real(1)) {}
};

// The gradients that one point's result sends back, with the mean and the scale held fixed.
template <class Real>
struct Gradients {
  // A combination of grad, z and the bias.
  struct Vector {
    Real of_grad, of_z, of_bias;
  };
  Vector z, bias;
  Real z_along;  // the component of z's gradient in the mean's direction
  Real scale, c;

  HYPERBOLIC_INLINE Gradients(const Batch<Real>& batch, const Dots<Real>& dots,
                              const Normalised<Real>& out) {
    const Centred<Real>& at = out.z;
    const Real c = batch.ball.c, per_rise = 1 / (1 + batch.bias_height);
    const Real grad_along = dots.grad_mean * batch.per_length, bias_w = out.of_z * out.bias_z;
    const Real with_z = out.to_ball * (at.x.lift * dots.across_grad + at.along * grad_along);
    const Real with_bias = out.to_ball * dots.grad_bias;
    const Real grad_height =
        batch.is_ball ? -(out.of_z * with_z + out.of_bias * with_bias) * out.to_ball : Real(0);

    // This part goes back through bias (+) w. `grad_product` is the gradient of c bias . w.
    const Real grad_product = with_bias * per_rise + grad_height;
    const Real grad_w_height = with_bias + grad_height * batch.bias_height;
    const Real grad_bias_height =
        grad_height * out.exp.slope - with_bias * c * bias_w * per_rise * per_rise;
    const Real coupling = c * grad_product * out.of_z;
    bias = {out.to_ball * out.of_bias, coupling, c * grad_bias_height / batch.bias_height};

    // This part goes back through w. `step2` is the squared length of stretch z.
    const Real grad_of_z = with_z + c * grad_product * out.bias_z;
    const Real grad_exp = grad_of_z * out.stretch, step2 = out.stretch * out.stretch * at.zz;
    const Real grad_c_step2 = 0.5 * grad_w_height * out.exp.scale;
    const Real grad_step2 = grad_exp * out.exp.d_norm2 + c * grad_c_step2;
    const Real grad_stretch = grad_of_z * out.exp.scale + 2 * grad_step2 * out.stretch * at.zz;
    const Real grad_log = grad_stretch * batch.scale;
    const Real grad_zz = grad_step2 * out.stretch * out.stretch + grad_log * at.log.d_norm2;
    z = {out.to_ball * out.of_z, 2 * grad_zz, coupling};
    z_along = z.of_grad * grad_along + z.of_z * at.along + z.of_bias * batch.bias_along;
    scale = grad_stretch * at.log.scale;
    this->c = grad_product * bias_w + 0.5 * grad_bias_height * batch.bias_bias / batch.bias_height +
              grad_exp * out.exp.d_c + grad_c_step2 * step2 + grad_log * at.log.d_c;
  }
};

// What a stage gives for one point. It fills only as many of each as its `Stage` says.
template <class Real>
struct Answer {
  Vectors<Real> vectors[3];
  Real numbers[2];
};

// The base of the stages. A stage uses the set `kUsed` of the vectors. It sums so many combinations
// and so many numbers over the points, and may write one combination for each point instead.
template <int kUsedVectors, int kVectorSums, int kNumberSums, bool kWritesPoints = false>
struct Stage {
  static constexpr int kUsed = kAcross | kUsedVectors;
  static constexpr int kVectors = kVectorSums, kNumbers = kNumberSums;
  static constexpr bool kWrites = kWritesPoints;

  static HYPERBOLIC_INLINE constexpr bool uses(int vector) { return (kUsed & vector) != 0; }
};

// Sums the lifted points, which gives the mean's direction, and their heights. With no mean,
// `across` is x itself.
struct Direction : Stage<0, 1, 1> {
  template <class Real>
  static HYPERBOLIC_INLINE Answer<Real> at(const Batch<Real>& batch, const Dots<Real>& dots) {
    const Lifted<Real> x(batch, dots);
    return {{{x.lift, 0, 0, 0, 0}}, {x.height, 0}};
  }
};

// Sums the light-cone coordinates, height + sqrt(c) along and height - sqrt(c) along. The product
// of the two sums is the squared Minkowski norm of the points' sum, and nothing in it cancels.
struct LightCone : Stage<kMean, 0, 2> {
  template <class Real>
  static HYPERBOLIC_INLINE Answer<Real> at(const Batch<Real>& batch, const Dots<Real>& dots) {
    const Lifted<Real> x(batch, dots);
    const auto is_ahead = x.along > 0;
    const Real large = x.height + batch.ball.root_c * select(is_ahead, x.along, -x.along);
    const Real small = (1 + batch.ball.c * x.across2) / large;
    return {{}, {select(is_ahead, large, small), select(is_ahead, small, large)}};
  }
};

// Sums the distances from the mean.
struct Deviation : Stage<kMean, 0, 1> {
  template <class Real>
  static HYPERBOLIC_INLINE Answer<Real> at(const Batch<Real>& batch, const Dots<Real>& dots) {
    const Centred<Real> z(batch, dots);
    return {{}, {z.length * z.log.scale, 0}};
  }
};

// Writes the results.
struct Normalise : Stage<kMean | kBias, 0, 0, true> {
  template <class Real>
  static HYPERBOLIC_INLINE Answer<Real> at(const Batch<Real>& batch, const Dots<Real>& dots) {
    const Normalised<Real> out(batch, dots);
    Real factor = out.to_ball;
    if (batch.is_ball) {  // The result must stay inside the ball once it is rounded.
      const Real radius = square_root(1 - 2 * out.to_ball), ceiling = batch.ball.ceiling;
      factor = factor * select(radius > ceiling, ceiling / radius, Real(1));
    }
    const Real of_z = factor * out.of_z, of_mean = of_z * out.z.along * batch.per_length;
    return {{{of_z * out.z.x.lift, 0, of_mean, factor * out.of_bias, 0}}, {}};
  }
};

// Sums what the gradients of the shared inputs need. The vectors are the bias's gradient, the
// mean's gradient once it is carried to the origin, and the direction of z. The numbers are the
// scale's gradient and the height of z.
struct SharedGradients : Stage<kGrad | kMean | kBias, 3, 2> {
  template <class Real>
  static HYPERBOLIC_INLINE Answer<Real> at(const Batch<Real>& batch, const Dots<Real>& dots) {
    const Normalised<Real> out(batch, dots);
    const Gradients<Real> grad(batch, dots, out);
    const Centred<Real>& z = out.z;
    const Real lift = z.x.lift, z_mean = z.along * batch.per_length;
    // A sideways step of the mean moves z back by `drag` times as much, and also turns it.
    const Real per_rise = 1 / (1 + batch.height), drag = (z.x.height + z.height) * per_rise;
    const Real turn = batch.ball.c * batch.length * per_rise * grad.z_along;
    const Real along = grad.z_along * (drag - z.height) - drag * grad.z.of_z * z.along;
    return {
        {{grad.bias.of_z * lift, grad.bias.of_grad, grad.bias.of_z * z_mean, grad.bias.of_bias, 0},
         {(turn - drag * grad.z.of_z) * lift, -drag * grad.z.of_grad, along * batch.per_length,
          -drag * grad.z.of_bias, 0},
         {z.per_length() * lift, 0, z.per_length() * z_mean, 0, 0}},
        {grad.scale, z.height}};
  }
};

// Writes the points' gradients, and sums the gradient of c.
struct PointGradients : Stage<kGrad | kMean | kBias | kPull, 0, 1, true> {
  template <class Real>
  static HYPERBOLIC_INLINE Answer<Real> at(const Batch<Real>& batch, const Dots<Real>& dots) {
    const Normalised<Real> out(batch, dots);
    const Gradients<Real> grad(batch, dots, out);
    const Centred<Real>& z = out.z;
    const Lifted<Real>& x = z.x;
    // The statistics add to the gradient of z.
    const Real outward = batch.grad_distance * z.per_length() / z.height;
    const Real of_z = grad.z.of_z + outward;
    const Real z_along = grad.z_along + outward * z.along + batch.pull_along;

    // The gradient of the lifted point differs from that of z in these two parts.
    const Real c = batch.ball.c, per_height = z_along / x.height;
    const Real of_across = of_z - c * batch.length * per_height, x_along = z.height * per_height;
    const Real along_in_c = -0.5 * batch.length * (x.across2 + x.along * (z.along / batch.height));

    // `grad_margin` is minus the gradient of the ball's margin, divided by half the lift.
    const Real with_across =
        grad.z.of_grad * dots.across_grad + grad.z.of_bias * dots.across_bias + dots.across_pull;
    const Real grad_margin =
        batch.is_ball ? x.lift * with_across + of_across * x.across2 + x_along * x.along : Real(0);
    const Real of_mean = x.lift * (of_z * z.along - z_along + x_along) + c * grad_margin * x.along;
    return {{{x.lift * (x.lift * of_across + c * grad_margin), x.lift * grad.z.of_grad,
              of_mean * batch.per_length, x.lift * grad.z.of_bias, x.lift}},
            {grad.c + batch.grad_distance * z.length * z.log.d_c + per_height * along_in_c +
                 0.5 * grad_margin * x.lift * dots.x_x,
             0}};
  }
};

}  // namespace hyperbolic::batch_norm
