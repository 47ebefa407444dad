// The space that a call's points live in: c, eps, `floored` and the geometry.
#pragma once

#include "formulas/real.h"

namespace hyperbolic {

// What eps makes of the boundary. Radii are in units of the ball's.
struct Clip {
  double radius;   // 1 - eps
  double tangent;  // artanh(1 - eps): the same clip in the tangent space at the origin
  double ceiling;  // the largest radius that stays below 1 when rounded to the output's dtype

  static HYPERBOLIC_INLINE Clip from_eps(double eps, double ceiling) {
    return {1 - eps, eps > 0 ? 0.5 * log_1p(2 * (1 - eps) / eps) : INFINITY, ceiling};
  }
};

enum class GeometryName { kBall, kHyperboloid };

struct Space {
  double c_value;
  const double* c_address;                      // instead, if c lives on the device
  bool is_floored;                              // see `Margin`
  Clip clip;                                    // for row ops and steps
  GeometryName geometry = GeometryName::kBall;  // for pairwise ops and steps
  double min_radius = 0;                        // for cones

  // A negative or infinite one that the host could not see makes every result NaN.
  HYPERBOLIC_INLINE double c() const {
    const double c = c_address ? *c_address : c_value;
    return c >= 0 && c < INFINITY ? ::fabs(c) : NAN;
  }
};

}  // namespace hyperbolic
