// The space that a call's points live in: its geometry, its curvature, and what happens at the
// boundary of the ball. glossary.h defines c and the margin.
#pragma once

#include "arguments.h"

namespace hyperbolic {

// The limit that eps sets on the points that an op returns. Radii are fractions of the ball's.
struct Clip {
  double radius;   // 1 - eps
  double tangent;  // artanh(1 - eps), which is the same limit in the tangent space at the origin

  static HYPERBOLIC_INLINE Clip from_eps(double eps) {
    return {1 - eps, eps > 0 ? 0.5 * log_1p(2 * (1 - eps) / eps) : INFINITY};
  }
};

enum class GeometryName { kBall, kHyperboloid };

struct Space {
  GeometryName geometry;
  Scalar given_c;
  bool is_floored;  // whether a point outside the ball gets a tiny margin, rather than NaN
  // Only the row ops and the optimiser's step use the fields from here on.
  Clip given_clip;
  const double* eps_address;  // If this is not null, it takes the place of `given_clip`.
  double ceiling;     // the largest radius that stays below 1 when rounded to the output's dtype
  double min_radius;  // This sets the apertures of entailment cones.

  // Reads `geometry` and `c`, which may have a value for each of the `items`.
  void read(Arguments& arguments, int64_t items) {
    const char* const name = arguments.text("geometry");
    const bool is_ball = strcmp(name, "ball") == 0;
    require(is_ball || strcmp(name, "lorentz") == 0, "geometry", "is unknown");
    geometry = is_ball ? GeometryName::kBall : GeometryName::kHyperboloid;
    given_c = arguments.scalar("c", items);
  }

  void read_eps(Arguments& arguments) {
    const Scalar eps = arguments.scalar("eps");
    given_clip = Clip::from_eps(eps.value);
    eps_address = eps.address;
  }

  // The host cannot check a value on the device. So one that is negative or infinite becomes NaN
  // here, which then spreads to the results of that item alone.
  HYPERBOLIC_INLINE double c(int64_t item) const {
    const double c = given_c.at(item);
    return c >= 0 && c < INFINITY ? ::fabs(c) : NAN;
  }

  HYPERBOLIC_INLINE Clip clip() const {
    return eps_address ? Clip::from_eps(*eps_address) : given_clip;
  }
};

}  // namespace hyperbolic
