// The distances down one vector of a tile's columns.
//
// The roots and the logarithms have a loop each, and the reduction has a third. As one loop they
// would leave too few registers to interleave enough pairs.
#pragma once

#include "cpu/kernels.h"
#include "cpu/memory.h"
#include "cpu/stack.h"

namespace hyperbolic {
namespace {

template <class T>
struct Strip {
  using Real = Stack<T>;
  Vec<T> d[kTile], slope[kTile];

  // Leaves in `d` each pair's `Spread::excess`. Reads whole stacks of rows. A negative gap gives
  // results that mean nothing.
  __attribute__((noinline)) void take_roots(const T* gaps2, const T* row_a, int rows,
                                            Vec<T> column_a, const Curvature<T>& of_ball) {
    const Curvature<Real> curvature(of_ball);
    for (int i = 0; i < rows; i += Real::kRows) {
      const Real t = Real::from(
          [&](int r) { return load(gaps2 + (i + r) * kTile) * (row_a[i + r] * column_a); });
      const Spread<Real> spread(t, curvature);
      spread.slope.copy_to(slope + i);
      spread.excess.copy_to(d + i);
    }
  }

  __attribute__((noinline)) void take_logarithms(int rows, const Curvature<T>& of_ball) {
    const Real inverse_root = of_ball.inverse_root;
    for (int i = 0; i < rows; i += Real::kRows) {
      const Real excess = Real::from([&](int r) { return d[i + r]; });
      (log_1p(excess) * inverse_root).copy_to(d + i);
    }
  }
};

}  // namespace
}  // namespace hyperbolic
