// The kernels "indexed_dist" and "indexed_dist_backward", which take listed pairs of points.
//
// Both take x (B, N, D), y (B, M, D), c, geometry, and the rows and the columns of K pairs. They
// read each pair's points where those lie, and compute in float64. A pair with an index out of
// range gives NaN.
//
// The backward kernel gives the gradient of x alone, so the op calls it again with the sides
// swapped. It takes the pairs in the order of their rows. Each point's terms are then adjacent, and
// are added in a fixed order without atomics. A GPU gets them sorted, with `starts`, and the CPU
// sorts them itself.
#pragma once

#include "formulas/listed_pair.h"

namespace hyperbolic {

struct IndexedPairs {
  Space space{};
  Array x, y;
  // (1, B, K) in int64. Without `rows`, each row has the same number of consecutive pairs.
  Array rows, columns;
  Array out;     // (1, B, K) in float32 or float64; only the forward kernel has it
  Array grad;    // (1, B, K): the gradient of each distance
  Array starts;  // (1, B, N + 1) in int64: where each row's pairs begin
  Array grad_x;  // shaped as x
  Array grad_c;  // (1, B, K) in float64: the pairs' gradients in c, in any order, if wanted

  IndexedPairs(Arguments& arguments, bool is_forward) {
    x = arguments.stored_points("x", {kAny, kAny, kAny});
    y = arguments.stored_points("y", {items(), kAny, width()});
    require(is_single() == (y.dtype != Dtype::kFloat64), "y", "has the wrong dtype");
    space.read(arguments, items());
    columns = arguments.dense("columns", {1, items(), kAny}, Dtype::kInt64);
    const Sizes of_pairs{1, items(), count()};
    rows = arguments.dense("rows", of_pairs, Dtype::kInt64, is_forward ? kOptional : kRequired);
    require(count() == 0 || (x.size[1] > 0 && y.size[1] > 0), "the pairs", "have no points");
    require(rows.given || count() == 0 || count() % x.size[1] == 0, "columns", "do not fit x");
    if (is_forward) {
      out = arguments.points("out", of_pairs);
    } else {
      const Dtype dtype = is_single() ? Dtype::kFloat32 : Dtype::kFloat64;
      require(count() > 0, "rows", "must not be empty");
      grad = arguments.dense("grad", of_pairs, dtype);
      starts = arguments.dense("starts", {1, items(), x.size[1] + 1}, Dtype::kInt64, kOptional);
      grad_x = arguments.dense("grad_x", {items(), x.size[1], width()}, dtype);
      grad_c = arguments.dense("grad_c", of_pairs, Dtype::kFloat64, kOptional);
    }
  }

  HYPERBOLIC_INLINE int64_t items() const { return x.size[0]; }
  HYPERBOLIC_INLINE int64_t width() const { return x.size[2]; }
  HYPERBOLIC_INLINE int64_t count() const { return columns.size[2]; }
  HYPERBOLIC_INLINE bool is_single() const { return x.dtype != Dtype::kFloat64; }
  HYPERBOLIC_INLINE bool has_halves() const {
    return x.dtype >= Dtype::kFloat16 || y.dtype >= Dtype::kFloat16;
  }

  // These three return an index that has been clamped to its range.
  HYPERBOLIC_INLINE int64_t row(int64_t item, int64_t pair) const {
    if (!rows.given) return pair / (count() / x.size[1]);
    return clamp(rows.at<int64_t>(0, item)[pair], 0, x.size[1] - 1);
  }
  HYPERBOLIC_INLINE int64_t column(int64_t item, int64_t pair) const {
    return clamp(columns.at<int64_t>(0, item)[pair], 0, y.size[1] - 1);
  }
  HYPERBOLIC_INLINE int64_t first_pair(int64_t item, int64_t row) const {
    return clamp(starts.at<int64_t>(0, item)[row], 0, count());
  }

  HYPERBOLIC_INLINE bool is_in_range(int64_t item, int64_t pair) const {
    return (!rows.given || row(item, pair) == rows.at<int64_t>(0, item)[pair]) &&
           column(item, pair) == columns.at<int64_t>(0, item)[pair];
  }

  HYPERBOLIC_INLINE void write(int64_t item, int64_t pair, double distance) const {
    if (out.dtype == Dtype::kFloat32)
      out.at<float>(0, item)[pair] = float(distance);
    else
      out.at<double>(0, item)[pair] = distance;
  }
};

}  // namespace hyperbolic
