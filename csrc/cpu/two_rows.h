// Sums over the coordinates of two points in float64, from which a geometry computes an exact pair.
#pragma once

#include "cpu/memory.h"

namespace hyperbolic {
namespace {

template <class T>
struct TwoRows {
  const T *x, *y;
  int64_t width;

  // Calls `use(at, x, y)` for each vector of coordinates. Those beyond the width are 0.
  template <class Use>
  HYPERBOLIC_INLINE void for_each(Use use) const {
    for_each_vector<double>(width, [&](int64_t at, auto lanes) {
      use(at, load_as<double>(x + at, lanes), load_as<double>(y + at, lanes));
    });
  }

  // Returns the sum of `of(x, y)` over the coordinates.
  template <class Function>
  HYPERBOLIC_INLINE double sum(Function of) const {
    Vec<double> total = 0;
    for_each([&](int64_t, Vec<double> u, Vec<double> v) { total += of(u, v); });
    return sum_lanes(total);
  }

  // Returns the length of the vector whose coordinates are `of(x, y)`, at any scale.
  template <class Function>
  HYPERBOLIC_INLINE double length(Function of) const {
    const double norm2 = sum([&](Vec<double> u, Vec<double> v) { return of(u, v) * of(u, v); });
    return length_of(norm2, width, [&](int64_t at) { return of(double(x[at]), double(y[at])); });
  }
};

}  // namespace
}  // namespace hyperbolic
