// For a reduction that needs only the pairs themselves.
#pragma once

#include "cuda/targets/target.h"

namespace hyperbolic::cuda {

template <class T>
struct NoTarget : Target {
  using Value = Nothing;

  __device__ __forceinline__ NoTarget(const PairProblem&, const Rows&, Memory&) {}

  template <class Use>
  __device__ __forceinline__ void read(const Tile&, Use) const {}
};

}  // namespace hyperbolic::cuda
