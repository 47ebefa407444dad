// Sums over the coordinates of two points in float64, from which a geometry computes an exact pair.
// All the lanes of a warp take part, and each gets the result.
#pragma once

#include "cuda/memory.h"

namespace hyperbolic::cuda {

template <class T>
struct TwoRows {
  const T *x, *y;
  int64_t width;

  // Calls `use(at, x, y)` for this lane's coordinates.
  template <class Use>
  __device__ __forceinline__ void for_each(Use use) const {
#pragma unroll 1
    for (int64_t at = threadIdx.x % kWarp; at < width; at += kWarp)
      use(at, double(x[at]), double(y[at]));
  }

  // Returns the sum of `of(x, y)` over the coordinates.
  template <class Function>
  __device__ __forceinline__ double sum(Function of) const {
    double total = 0;
    for_each([&](int64_t, double u, double v) { total += of(u, v); });
    return sum_lanes(total);
  }

  // Returns the length of the vector whose coordinates are `of(x, y)`, at any scale.
  template <class Function>
  __device__ __forceinline__ double length(Function of) const {
    const double norm2 = sum([&](double u, double v) { return of(u, v) * of(u, v); });
    return length_of(norm2, width, [&](int64_t at) { return of(double(x[at]), double(y[at])); });
  }
};

}  // namespace hyperbolic::cuda
