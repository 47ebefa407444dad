// The last step of the Poincare layers (Shimizu et al. 2021), which turns the products of a point
// with the rows of the weight into a point of the ball. CUDA computes it in float64. So does the
// CPU, but for the moderate points that cpu/ops/poincare_output.cpp takes in float32.
//
// Each output has a hyperplane, which is given by its row of the weight and its bias. Then:
//
//   zz   is c times the squared norm of the input, which is a point or a tangent vector.
//   d    is the signed distance of the input from the plane.
//   v    is d times the plane's `power`, which is twice the length of the row.
//   w    is sinh(sqrt(c) v) / sqrt(c): a space coordinate of the result, on the hyperboloid.
//   g    is the incoming gradient.
//
// The result is w / (1 + sqrt(1 + c|w|^2)). kernels/reference/poincare_output.py is the definition.
#pragma once

#include "formulas/row_shapes.h"

namespace hyperbolic::poincare {

// These limits are those of the definition, which explains them.
constexpr double kShortestRow2 = 0x1p-120, kFarthestPlane = 300;
constexpr double kLargestExponent = 40, kLongestDistance = 0x1p40;
// Below this, sinh and asinh change no number.
constexpr double kLinearBelow = 1e-9;
// A derivative in a smaller square than this would cancel, and takes its series.
template <class Real>
constexpr double kSeriesBelow = kIsSingle<Real> ? 0.125 : 1e-3;

template <class Real>
struct Curvature : Ball<Real> {
  Real per_root, half_per_c;  // Both are infinite at c = 0, where no formula selects them.

  HYPERBOLIC_INLINE explicit Curvature(const Space& space)
      : Ball<Real>(space, space.c(0)), per_root(1 / this->root_c), half_per_c(0.5 / this->c) {}
};

template <class Real>
HYPERBOLIC_INLINE Real magnitude(Real x) {
  return select(x < 0, -x, x);
}

template <class Real>
HYPERBOLIC_INLINE Real larger(Real a, Real b) {
  return select(a < b, b, a);
}

template <class Real>
struct SinhCosh {
  Real sinh, cosh;
};

// Does as `decay` does, in single precision, for 0 <= x <= 80.
template <class Real>
HYPERBOLIC_INLINE Decay<Real> single_decay(Real x) {
  const Real shifted = 0x1.8p23 - x * (1 / kLn2), k = shifted - 0x1.8p23;
  const Real r = (-x - k * 0x1.62e4p-1) - k * 0x1.7f7d1cp-20, power = power_of_two(shifted);
  const Real growth = r * polynomial(r, 1., 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040);
  return {power + power * growth, (1 - power) - power * growth};
}

// It takes z >= 0.
template <class Real>
HYPERBOLIC_INLINE SinhCosh<Real> sinh_cosh(Real z) {
  Decay<Real> e;
  if constexpr (kIsSingle<Real>)
    e = single_decay(z);
  else
    e = decay(z);
  const Real sinh = e.lost * (0.5 + 0.5 / e.left);
  return {sinh, sinh + e.left};
}

// Returns the derivative of sinh(z) / z in z^2, for a small z^2.
template <class Real>
HYPERBOLIC_INLINE Real sinh_series(Real square) {
  return polynomial(square, 1. / 6, 1. / 60, 1. / 1680, 1. / 90720);
}

template <class Real>
struct SinhRatio {
  Real value, slope, cosh;  // sinh(z) / z, its derivative in z^2, and cosh(z)

  HYPERBOLIC_INLINE explicit SinhRatio(Real square) {
    const Real z = square_root(square);
    const SinhCosh<Real> of_z = sinh_cosh(z);
    cosh = of_z.cosh;
    value = select(z < kLinearBelow, Real(1), of_z.sinh / z);
    slope = select(square < kSeriesBelow<Real>, sinh_series(square), 0.5 * (cosh - value) / square);
  }
};

// On the hyperboloid, the input has `stretch` times its coordinates, and this height.
template <class Real>
struct Input {
  Real stretch, height;
  Real d_stretch, d_height;  // their derivatives in zz
};

template <class Real>
HYPERBOLIC_INLINE Input<Real> lift(Real zz, bool is_tangent) {
  if (is_tangent) {
    const SinhRatio<Real> ratio(4 * zz);
    return {2 * ratio.value, ratio.cosh, 8 * ratio.slope, 2 * ratio.value};
  }
  const Real stretch = 2 / Margin<Real>(1 - zz).value, slope = 0.5 * stretch * stretch;
  return {stretch, stretch - 1, slope, slope};
}

// sinh(sqrt(c) d) / sqrt(c) is stretch * gain * product + height * offset.
template <class Real>
struct Plane {
  Real gain, offset, power;
};

// The gradients of a `Plane` and of c, summed over some points.
template <class Real>
struct PlaneSums {
  Real gain, offset, power, c;
};

template <class Real>
struct ParameterGradients {
  Real weight_norm2, bias, c;
};

// One output's parameters, from which its plane follows.
template <class Real>
struct Parameters {
  Real c, length, bias;
  SinhRatio<Real> ratio;  // of sqrt(c) times the plane's distance from the origin, which is 2 bias

  HYPERBOLIC_INLINE Parameters(Real norm2, Real given, const Curvature<Real>& space)
      : c(space.c),
        length(square_root(norm2 + kShortestRow2)),
        bias(sign(given) * minimum(0.5 * kFarthestPlane * space.per_root, magnitude(given))),
        ratio(4 * c * bias * bias) {}

  HYPERBOLIC_INLINE Plane<Real> plane() const {
    return {ratio.cosh / length, -2 * bias * ratio.value, 2 * length};
  }

  HYPERBOLIC_INLINE ParameterGradients<Real> backward(const PlaneSums<Real>& of) const {
    const Real of_cosh = of.gain / length, of_square = 2 * bias * ratio.value * of_cosh;
    return {(of.power - 0.5 * of_cosh * ratio.cosh / length) / length,
            2 * (c * of_square - of.offset * ratio.cosh),
            of.c + bias * (of_square - 8 * bias * bias * ratio.slope * of.offset)};
  }
};

template <class Real>
struct Distance {
  Real d;
  Real sinh;   // sinh(sqrt(c) d) / sqrt(c)
  Real slope;  // the derivative of d in `sinh`
};

template <class Real>
HYPERBOLIC_INLINE Distance<Real> distance(Real product, const Input<Real>& input,
                                          const Plane<Real>& plane, const Curvature<Real>& space) {
  const Real sinh = input.stretch * plane.gain * product + input.height * plane.offset;
  const Real q = space.root_c * magnitude(sinh), cosh = square_root(1 + q * q);
  const Real d = sign(sinh) * space.per_root * log_1p(q + q * q / (1 + cosh));
  return {select(q < kLinearBelow, sinh, d), sinh, 1 / cosh};
}

// Returns the exponent of a coordinate: the argument of its sinh.
template <class Real>
HYPERBOLIC_INLINE Real exponent(Real v, const Curvature<Real>& space) {
  return minimum(Real(kLongestDistance), space.root_c * magnitude(v));
}

// Returns what to subtract from all the exponents of a point, given the largest, as in a softmax.
template <class Real>
HYPERBOLIC_INLINE Real shift_for(Real largest) {
  return larger(largest - kLargestExponent, Real(0));
}

template <class Real>
struct Coordinate {
  Real w, slope;  // The slope is the derivative of w in v.
};

template <class Real>
HYPERBOLIC_INLINE Coordinate<Real> coordinate(Real v, Real shift, const Curvature<Real>& space) {
  const Real t = exponent(v, space);
  const SinhCosh<Real> of_t = sinh_cosh(larger(t - shift, Real(0)));
  return {select(t < kLinearBelow, v, sign(v) * space.per_root * of_t.sinh),
          select(t >= shift && t < kLongestDistance, of_t.cosh, Real(0))};
}

// Returns the factor that turns w into the result.
template <class Real>
HYPERBOLIC_INLINE Real to_ball(Real ww, const Curvature<Real>& space) {
  const Real scale = 1 / (1 + square_root(1 + space.c * ww));
  return scale * keep_inside<Real>(scale * square_root(ww), space);
}

// The gradient of w is of_g * g - c * of_w * w.
template <class Real>
struct Pullback {
  Real of_g, of_w;
};

// The dot products over a point's outputs. u is the derivative of w in zz.
template <class Real>
struct PointSums {
  Real ww = 0, gw = 0, gu = 0, wu = 0;

  HYPERBOLIC_INLINE void add(Real product, Real g, const Input<Real>& input,
                             const Plane<Real>& plane, const Distance<Real>& to_plane,
                             const Coordinate<Real>& at) {
    const Real d_sinh = input.d_stretch * plane.gain * product + input.d_height * plane.offset;
    const Real u = at.slope * plane.power * (to_plane.slope * d_sinh);
    ww += at.w * at.w, gw += g * at.w, gu += g * u, wu += at.w * u;
  }

  HYPERBOLIC_INLINE Pullback<Real> pullback(Real c) const {
    const Real height = square_root(1 + c * ww), scale = 1 / (1 + height);
    return {scale, gw * scale * scale / height};
  }

  HYPERBOLIC_INLINE Real grad_zz(const Pullback<Real>& back, Real c) const {
    return back.of_g * gu - c * back.of_w * wu;
  }
};

// Returns the gradient of one product, and adds its part of the other gradients to `sums`.
template <class Real>
HYPERBOLIC_INLINE Real backward(Real product, Real g, const Input<Real>& input,
                                const Plane<Real>& plane, const Distance<Real>& to_plane,
                                const Coordinate<Real>& at, const Pullback<Real>& back,
                                const Curvature<Real>& space, bool needs_c, PlaneSums<Real>& sums) {
  const Real grad_w = back.of_g * g - space.c * back.of_w * at.w, grad_v = grad_w * at.slope;
  const Real grad_d = grad_v * plane.power, grad_sinh = grad_d * to_plane.slope;
  sums.gain += grad_sinh * input.stretch * product;
  sums.offset += grad_sinh * input.height;
  sums.power += grad_v * to_plane.d;
  if (needs_c) {
    const Real sinh = to_plane.sinh, v = plane.power * to_plane.d;
    const Real qq = space.c * sinh * sinh, tt = space.c * v * v;
    const Real series = polynomial(qq, -1. / 6, 3. / 20, -15. / 112, 35. / 288, -315. / 2816,
                                   693. / 6656, -1001. / 10240, 6435. / 69632);
    const Real d_in_c = select(qq < kSeriesBelow<Real>, sinh * sinh * sinh * series,
                               (sinh * to_plane.slope - to_plane.d) * space.half_per_c);
    const Real w_in_c = select(tt < kSeriesBelow<Real>, v * v * v * sinh_series(tt),
                               (v * at.slope - at.w) * space.half_per_c);
    sums.c += grad_d * d_in_c + grad_w * w_in_c - 0.5 * back.of_w * at.w * at.w;
  }
  return grad_sinh * input.stretch * plane.gain;
}

}  // namespace hyperbolic::poincare
