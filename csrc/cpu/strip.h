// Computes the distances of a strip: all the rows of a tile, by one SIMD vector of its columns.
//
// The square roots have one loop, the logarithms another, and the reduction a third in cpu/pairs.h.
// As one loop they would leave too few registers to interleave enough pairs.
#pragma once

#include "cpu/interleaved.h"
#include "cpu/tile.h"

namespace hyperbolic {
namespace {

template <class T>
struct Strip {
  // A distance is a chain of some thirty dependent instructions, so this many rows are interleaved.
  // They must not outnumber the lanes, since panels and tiles are padded to a multiple of those.
  static constexpr int kRows = kVectorBytes == 64 ? 8 : kLanes<T> < 4 ? kLanes<T> : 4;
  using Real = Interleaved<T, kRows>;

  Vec<T> d[kTile], slope[kTile];  // each row's distances, and their derivatives in t

  // Computes the slopes, and leaves each pair's `DistanceRoots::excess` in `d` for
  // `take_logarithms`. It reads `kRows` rows at a time. A negative gap2 gives results that mean
  // nothing.
  __attribute__((noinline)) void take_roots(const T* gaps2, const T* row_a, int rows,
                                            Vec<T> column_a, const Curvature<T>& of_ball) {
    const Curvature<Real> curvature(of_ball);
    for (int i = 0; i < rows; i += kRows) {
      const Real t = from_parts<Real>(
          [&](int r) { return load(gaps2 + (i + r) * kTile) * (row_a[i + r] * column_a); });
      const DistanceRoots<Real> roots(t, curvature);
      roots.slope.copy_to(slope + i);
      roots.excess.copy_to(d + i);
    }
  }

  __attribute__((noinline)) void take_logarithms(int rows, const Curvature<T>& of_ball) {
    const Real inverse_root = of_ball.inverse_root;
    for (int i = 0; i < rows; i += kRows) {
      const Real excess = from_parts<Real>([&](int r) { return d[i + r]; });
      (log_1p(excess) * inverse_root).copy_to(d + i);
    }
  }
};

}  // namespace
}  // namespace hyperbolic
