// Measures a few listed pairs at once in float64, for `indexed_dist` and for the search of a few
// queries. Each pair's sums end in one lane, so the formulas are vectorised across the pairs. A
// pair's result does not depend on its lane, or on the other pairs of its group.
#pragma once

#include "cpu/elementary.h"
#include "cpu/listed/stored.h"
#include "formulas/listed_pair.h"

namespace hyperbolic {
namespace {

template <class T>
class ListedGroup {
 public:
  using Real = Vec<double>;
  static constexpr int kSize = kLanes<double>;
  static constexpr int kSpareRows = 16;  // This is two for each pair of the widest set.

  ListedGroup() = default;
  // `spare` has kSpareRows scratch rows, for points that are stored in half precision.
  ListedGroup(const Space& space, const Array& x, const Array& y, int64_t item, T* spare)
      : geometry_(space.geometry), c_(space.c(item)), x_(&x), y_(&y), item_(item), spare_(spare) {}

  // Gives a lane the pair of row i and column j.
  HYPERBOLIC_INLINE void set(int lane, int64_t i, int64_t j) {
    const int64_t width = x_->size[2];
    pairs_[lane] = {point_as(*x_, item_, i, spare_, 2 * lane),
                    point_as(*y_, item_, j, spare_, 2 * lane + 1), width};
  }

  const TwoRows<T>& points(int lane) const { return pairs_[lane]; }

  // Measures the pairs of the first `count` lanes.
  __attribute__((noinline)) ListedPair<Real> measure(int count) const {
    Real xx[kSize], yy[kSize], ss[kSize], ys[kSize];
    for (int lane = 0; lane < kSize; ++lane) {
      Real of_x = 0, of_y = 0, gap2 = 0;
      const TwoRows<T>& pair = pairs_[lane];
      if (lane < count) {
        if constexpr (kIsSingle<T>) {
          pair.for_each([&](int64_t, Real x, Real y) {
            of_x += x * x, of_y += y * y, gap2 += (x - y) * (x - y);
          });
        } else {
          of_x = norm2_lanes(pair.x, pair.width), of_y = norm2_lanes(pair.y, pair.width);
        }
      }
      xx[lane] = of_x, yy[lane] = of_y, ss[lane] = gap2, ys[lane] = 0;
    }
    ListedPair<Real> measured(geometry_, c_, sum_each(xx), sum_each(yy));
    // For float32 points of the ball, the pass above has summed the squares of s too.
    if (!kIsSingle<T> || geometry_ != GeometryName::kBall) {
      for (int lane = 0; lane < count; ++lane) {
        const Real k = measured.k.raw[lane];
        Real of_s = 0, along_y = 0;
        pairs_[lane].for_each([&](int64_t, Real x, Real y) {
          const Real s = exact_multiply_add(k, y, x);
          of_s = multiply_add(s, s, of_s), along_y = multiply_add(y, s, along_y);
        });
        ss[lane] = of_s, ys[lane] = along_y;
      }
      measured.ys = sum_each(ys);
    }
    const Real norm2 = sum_each(ss);
    measured.s_length = square_root(norm2);
    for (int lane = 0; !kIsSingle<T> && lane < count; ++lane) {
      const TwoRows<T>& pair = pairs_[lane];
      measured.s_length.raw[lane] = length_of(norm2.raw[lane], pair.width, [&](int64_t at) {
        return ::fma(measured.k.raw[lane], double(pair.y[at]), double(pair.x[at]));
      });
    }
    return measured;
  }

 private:
  GeometryName geometry_;
  double c_;
  const Array *x_, *y_;
  int64_t item_;
  T* spare_;
  TwoRows<T> pairs_[kSize];
};

}  // namespace
}  // namespace hyperbolic
