// For a reduction that needs only the pairs themselves.
#pragma once

#include "cpu/targets/target.h"

namespace hyperbolic {
namespace {

template <class T>
struct NoTarget : Target {
  NoTarget(const PairProblem&, Arena&, int64_t) {}

  template <class Real>
  HYPERBOLIC_INLINE Nothing at(int, int) const {
    return {};
  }
};

}  // namespace
}  // namespace hyperbolic
