// The row op `cone_energy`, in both geometries: the angle by which a child y lies outside the
// entailment cone of its parent x. formulas/row_shapes.h says how a row op is written.
//
// The cone opens away from the origin, and the sine of its half-aperture is 2 min_radius over
// sqrt(c) times the parent's norm on the hyperboloid. The op's factor then multiplies that angle.
//
// The geodesic to the child leaves the parent in the direction (outward, across). In either
// geometry, `across` is the child's part across the parent's ray (formulas/ray.h). Each geometry
// has a formula for `outward`.
#pragma once

#include "formulas/hyperboloid_pair.h"
#include "formulas/ray.h"

namespace hyperbolic {

// A parent nearer to the origin than this counts as the origin: its products would underflow.
constexpr double kLeastParent = 0x1p-330;

// Returns the angle of a unit vector whose sine is not negative. The angle is bisected three times,
// which makes it small enough for the series of the arctangent.
template <class Real>
HYPERBOLIC_INLINE Real angle_of(Real cosine, Real sine) {
  Real t = sine / (1 + select(cosine < 0, -cosine, cosine));
  t = t / (1 + square_root(1 + t * t));
  t = t / (1 + square_root(1 + t * t));
  const Real acute = 8 * t *
                     polynomial(t * t, 1., -1. / 3, 1. / 5, -1. / 7, 1. / 9, -1. / 11, 1. / 13,
                                -1. / 15, 1. / 17, -1. / 19, 1. / 21);
  return select(cosine < 0, 3.14159265358979323846 - acute, acute);
}

template <class Real>
struct Outward {
  Real value;
  Real in_along, in_length;  // its derivatives in the child's part along the ray, and in |x|
  Real in_c;                 // its derivative in c, divided by |x|
  // These are its derivatives in `across` and in the ray's direction, both divided by `across`.
  Real in_across, in_turn;
  Real norm;                               // the parent's norm on the hyperboloid
  Real log_norm_in_length, log_norm_in_c;  // the derivatives of that norm's logarithm
};

template <class Real>
HYPERBOLIC_INLINE Outward<Real> outward_in_ball(const Norms<Real>& norms, const RayParts<Real>& y,
                                                const Ball<Real>& ball) {
  const Real a = 1 / (ball.margin(norms.xx).value + 0 * ball.margin(norms.yy).value);
  const Real length = norms.x_length, gap2 = y.beyond * y.beyond + y.across * y.across;
  const Real bend = ball.c * length * a, growth = (1 + ball.c * norms.xx) * a;
  const Real in_along = 1 - 2 * bend * y.beyond;
  return {y.beyond - bend * gap2, in_along,        -in_along - gap2 * ball.c * growth * a,
          -gap2 * a * a,          -2 * bend,       1 + 2 * bend * length,
          2 * length * a,         growth / length, norms.xx * a};
}

// With the heights g, outward is along g_x - |x| g_y. On the parent's side of the origin that
// difference cancels, so there it is computed from the difference of the squares, which factors.
template <class Real>
HYPERBOLIC_INLINE Outward<Real> outward_on_hyperboloid(const Norms<Real>& norms,
                                                       const RayParts<Real>& y,
                                                       const Ball<Real>& ball) {
  const Heights<Real> g(ball.c, ball.root_c, norms.xx, norms.yy);
  const Real length = norms.x_length, forth = y.along * g.of_x, back = length * g.of_y;
  const Real per_sum = 1 / (forth + back), across2 = y.across * y.across;
  const Real factored = y.beyond * ((y.along + length) * per_sum) - g.c * g.xx * per_sum * across2;
  const Real value = select(y.along > 0, factored, forth - back);
  const Real cosh = cosh_of(g.root_c * hypotenuse(value, y.across));
  return {value,
          cosh / g.of_y,
          -cosh / g.of_x,
          -0.5 * (across2 + y.along * (value / g.of_x)) / g.of_y,
          -g.c * length / g.of_y,
          g.of_x,
          length,
          1 / length,
          0};
}

template <class Real, bool kOnHyperboloid>
struct Cone : RowFormula<RowShape::kCompare> {
  static constexpr bool kNeedsExactS = true, kTakesFactor = true;
  const Ball<Real>& ball;
  Norms<Real> norms;
  Real k;

  HYPERBOLIC_INLINE Cone(const Norms<Real>& norms, const Ball<Real>& ball)
      : ball(ball), norms(norms), k(ray_k(norms)) {}

  struct Angles {
    RayParts<Real> y;
    Outward<Real> outward;
    Real extent, cosine, sine;  // of (outward, across)
    Real widening;              // the aperture's derivative in -log(sqrt(c) norm)
    Real excess;                // the child's angle minus the half-aperture

    HYPERBOLIC_INLINE Angles(const Cone& cone, const SDots<Real>& dots)
        : y(cone.norms, dots, cone.k),
          outward(kOnHyperboloid ? outward_on_hyperboloid(cone.norms, y, cone.ball)
                                 : outward_in_ball(cone.norms, y, cone.ball)),
          extent(hypotenuse(outward.value, y.across)),
          cosine(outward.value / extent),
          sine(y.across / extent) {
      const Real radius = 2 * cone.ball.min_radius, norm = cone.ball.root_c * outward.norm;
      const Real opening =
          select(radius == 0, Real(0), select(norm > radius, radius / norm, Real(1)));
      const Real rest = square_root((1 - opening) * (1 + opening));
      widening = select(rest > 0, cone.norms.factor * opening / rest, Real(0));
      const Real aperture = cone.norms.factor * angle_of(rest, opening);
      // A cone holds its apex, and the origin's cone holds every valid point. `of_origin` is 0,
      // unless an input is invalid, which makes it NaN.
      const Real of_origin = 0 * (outward.norm + cone.norms.yy + cone.ball.c);
      excess = select(cone.norms.x_length < kLeastParent, of_origin,
                      select(extent == 0, Real(0), angle_of(cosine, sine) - aperture));
    }

    HYPERBOLIC_INLINE Real if_outside(Real value) const {
      return select(excess <= 0, Real(0), value);
    }
  };

  HYPERBOLIC_INLINE Combination<Real> forward(const SDots<Real>& dots) const {
    const Angles at(*this, dots);
    return {0, at.if_outside(at.excess)};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const SDots<Real>& dots,
                                                const GradDots<Real>& g) const {
    const Angles at(*this, dots);
    const Outward<Real>& outward = at.outward;
    const Real grad_outward = -g.x * at.sine / at.extent, per_length = 1 / norms.x_length;
    // On the ray itself the angle has a kink, and the gradient 0.
    const Real grad_across =
        select(at.y.across == 0, Real(0), g.x * at.cosine / at.extent / at.y.across);
    // Each gradient is a multiple of the child's part across, and one of x.
    const Real y_across = grad_across + grad_outward * outward.in_across;
    const Real x_across = (grad_outward * outward.in_turn - grad_across * at.y.along) * per_length;
    const Real grad_length =
        grad_outward * outward.in_length + g.x * at.widening * outward.log_norm_in_length;
    const Real x_along = x_across * at.y.of_x + grad_length * per_length;
    const Real y_along = y_across * at.y.of_x + grad_outward * outward.in_along * per_length;
    const Real of_aperture =
        select(at.widening == 0, Real(0), at.widening * (0.5 / ball.c + outward.log_norm_in_c));
    return {{0, at.if_outside(x_along), 0, at.if_outside(x_across * at.y.of_s)},
            {0, 0, at.if_outside(-k * y_along), at.if_outside(y_across * at.y.of_s + y_along)},
            at.if_outside(grad_outward * norms.x_length * outward.in_c + g.x * of_aperture)};
  }
};

template <class Real>
using ConeEnergy = Cone<Real, false>;
template <class Real>
using LorentzConeEnergy = Cone<Real, true>;

HYPERBOLIC_ROW_OP(ConeEnergy, "cone_energy", "ball");
HYPERBOLIC_ROW_OP(LorentzConeEnergy, "cone_energy", "lorentz");

}  // namespace hyperbolic
