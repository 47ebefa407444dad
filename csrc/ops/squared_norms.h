// The kernel "squared_norms", which writes c|x|^2 for each point x, in float64.
//
// It takes x (items, width, positions) as layouts/channels.h describes, one c, and out (points).
#pragma once

#include "layouts/channels.h"
#include "space.h"

namespace hyperbolic {

struct SquaredNorms : Channels {
  Array x;
  double* out;
  Space space{};

  explicit SquaredNorms(Arguments& arguments) : Channels(arguments) {
    x = read(arguments, "x");
    out = arguments.vector<double>("out", points());
    space.given_c = arguments.scalar("c");
  }
};

}  // namespace hyperbolic
