// Computes a tile of pairs on the hyperboloid from the caller's own points x and y, without p.
// gaps.h chooses this method if many pairs are so close that the rounding of p would spoil them, as
// in a narrow cone. glossary.h defines the symbols.
//
// With the heights g, and k = g_x / g_y, the scaled difference s = x - k y gives
//
//   4 k t = |s|^2 + (1 - k)^2 / c,   dt/dy = -s / 2,   dt/dx = s / (2 k).
//
// Nothing cancels in these, not even along a ray from the origin, and a fused multiply-add gives
// each coordinate of s with one rounding. Only k cannot be held exactly. So the matrix products
// take a rounded k, and one term for each pair makes up for that. With the rise e = (g - 1) / c of
// each point, and m = e_x - k e_y, these hold for any k:
//
//   4 k t = |x - k y|^2 - m (2 (1 - k) + c m),
//   dt/dy = -(x - k y) / 2 + y (g_x - k g_y) / (2 g_y).
//
// Those terms need g and e in twice the precision of T, so each is kept as a high and a low part.
// The derivative of t in c, with x and y fixed, is -(e_x - e_y)^2 / (4 g_x g_y).
#pragma once

#include "cpu/elementary.h"
#include "cpu/panel.h"
#include "cpu/products.h"

namespace hyperbolic {
namespace {

template <class T>
class ScaledDifferences {
  using Real = Vec<T>;

 public:
  // A number for each point of a tile's side, as the sum of two parts.
  struct Parts {
    T high[kTile], low[kTile];

    HYPERBOLIC_INLINE void set(int at, Vec<double> value, Vec<double> correction) {
      store(high + at, value);
      store(low + at, (value - load_as<double>(high + at)) + correction);
    }
  };

  struct PerPoint {
    WeightSums<T> unused_sums[kTile];
    Parts height, rise;
    T per_height[kTile], to_ball[kTile], gap_floor[kTile];
    T least_sum[kTile];  // the least |s|^2 that the rounding of k does not swamp
  };

  // The rows or the columns of the tile.
  struct Side {
    // This is a view of the tile's panel for the other steps of the kernel. It has x in the place
    // of p, its gap floors leave out the rounding of p, and nothing reads its sums of weights.
    Panel<T> view;
    T* points;
    PerPoint* of;
  };

  Side rows, columns;
  T* factors;  // (kTile, kTile): each pair's -k

  // It takes no memory unless it `is_possible`.
  ScaledDifferences(Arena& arena, int64_t width, bool is_possible, Lookahead& ahead)
      : width_(width), ahead_(ahead) {
    const int64_t count = is_possible ? kTile : 0;
    for (Side* side : {&rows, &columns}) {
      side->points = arena.take<T>(count * Panel<T>::stride_for(width));
      side->of = arena.take<PerPoint>(is_possible);
    }
    factors = arena.take<T>(count * kTile);
    weights_ = arena.take<T>(count * kTile);
  }

  // Copies in the points of a panel, which has up to a tile's worth of them.
  __attribute__((noinline)) void prepare(Side& side, const Panel<T>& panel, double c) const {
    PerPoint& of = *side.of;
    side.view = panel;
    side.view.points = side.points;
    side.view.gap_floor = of.gap_floor;
    side.view.row_sums = side.view.column_sums = of.unused_sums;

    const int padded = round_up(panel.count, kLanes<T>);
    double high[kTile] = {}, low[kTile] = {};  // the parts of each squared norm
    for (int i = 0; i < padded; ++i) {
      T* const row = side.points + i * panel.stride;
      if (!(panel.gap_floor[i] < INFINITY)) {  // The point is not fast, or is only padding.
        memset(row, 0, panel.stride * sizeof(T));
        of.gap_floor[i] = INFINITY;
        continue;
      }
      of.gap_floor[i] = copy_point(panel.sources[i], width_, row);
      high[i] = panel.exact_norm2[i];
      if constexpr (!kIsSingle<T>) split_norm2(row, high[i], low[i]);
    }
    for (int i = 0; i < padded; i += kLanes<double>)
      set_heights(of, i, c, load(high + i), load(low + i));
  }

  // Fills in `factors`. A division makes k exactly 1 for equal points.
  __attribute__((noinline)) void find_factors() const {
    const Side x = rows, y = columns;
    T* const minus_k = factors;
    for (int j = 0; j < y.view.count; j += kLanes<T>) {
      const Real minus_g_y = -load(y.of->height.high + j);
      for (int i = 0; i < x.view.count; ++i)
        store(minus_k + i * kTile + j, x.of->height.high[i] / minus_g_y);
    }
  }

  // Turns each |x - k y|^2 into the pair's gap2, or into -1 if it is too small to trust.
  __attribute__((noinline)) void sums_to_gaps(const Tile& tile, T c, T* values) const {
    const PerPoint &x = *rows.of, &y = *columns.of;
    const T* const minus_ks = factors;
    for (int j = 0; j < tile.columns.count; j += kLanes<T>) {
      const Real rise = load(y.rise.high + j), rise_low = load(y.rise.low + j);
      const Real of_column = load(y.to_ball + j) * load(y.height.high + j);
      for (int i = 0, count = tile.rows_before(j + kLanes<T>); i < count; ++i) {
        const Real sum = load(values + i * kTile + j), minus_k = load(minus_ks + i * kTile + j);
        const Real m = scaled_difference(x.rise.high[i], x.rise.low[i], minus_k, rise, rise_low);
        const Real four_k_t = sum - m * (2 * (1 + minus_k) + c * m);
        const Real gap2 = four_k_t * (x.to_ball[i] * x.per_height[i] * of_column);
        const Real if_small = select(sum == 0 && minus_k == -1, Real(0), -1);  // Then x is y.
        store(values + i * kTile + j, select(sum >= x.least_sum[i], gap2, if_small));
      }
    }
  }

  // The next two functions take the tile of each pair's -w, which is -2 a_x a_y times the
  // derivative of the loss in t. This one returns what the pairs add to c's gradient through t.
  __attribute__((noinline)) double gradient_of_c(const Tile& tile, const T* minus_w) const {
    const PerPoint &x = *rows.of, &y = *columns.of;
    double total = 0;
    for (int j = 0; j < tile.columns.count; j += kLanes<T>) {
      const Real rise = load(y.rise.high + j), rise_low = load(y.rise.low + j);
      const Real of_column = load(y.to_ball + j) * load(y.per_height + j);
      Real sum = 0;
      for (int i = 0, count = tile.rows_before(j + kLanes<T>); i < count; ++i) {
        const Real climb = (x.rise.high[i] - rise) + (x.rise.low[i] - rise_low);
        sum += load(minus_w + i * kTile + j) * (climb * of_column) *
               (climb * (x.to_ball[i] * x.per_height[i]));
      }
      total += sum_lanes(sum);
    }
    return total / 2;
  }

  // Adds the pairs to the `exact_grad` of the sides that are wanted. It overwrites `minus_w`.
  void add_gradients(const Tile& tile, T* minus_w, bool of_rows, bool of_columns) const {
    if (tile.is_diagonal) {
      mirror_triangle(minus_w, tile.rows.count);
      if (of_rows) add_gradient(rows, columns, minus_w);
      return;
    }
    if (of_rows) {
      transpose(minus_w, kTile, tile.rows.count, tile.columns.count, weights_, kTile);
      add_gradient(rows, columns, weights_);
    }
    if (of_columns) add_gradient(columns, rows, minus_w);
  }

 private:
  // The rounding of k moves s by up to 4 roundings of x, and in float64 the squared norms have 78
  // bits. So |s|^2 must be at least this fraction of |x|^2.
  static constexpr double kLeastFraction = kIsSingle<T> ? 0x1p-40 : 0x1p-64;

  // Returns u - k v for two numbers that each have a high and a low part.
  static HYPERBOLIC_INLINE Real scaled_difference(Real u, Real u_low, Real minus_k, Real v,
                                                  Real v_low) {
    return exact_multiply_add(minus_k, v, u) + (u_low + minus_k * v_low);
  }

  // Replaces the squared norm of a float64 row, in `high`, with its two parts.
  HYPERBOLIC_INLINE void split_norm2(const double* row, double& high, double& low) const {
    const Vec<double> length = hyperbolic::square_root(high);
    SplitNorm2<Vec<double>> sum;
    for (int64_t at = 0; at < width_; at += kLanes<double>) sum.add_square(load(row + at), length);
    high = sum_lanes(sum.high);
    low = sum_lanes(sum.low);
  }

  // The rise solves e (2 + c e) = |x|^2, so one step of Newton's method gives its low part.
  static HYPERBOLIC_INLINE void set_heights(PerPoint& of, int at, Vec<double> c, Vec<double> high,
                                            Vec<double> low) {
    const Vec<double> norm2 = high + low, g = square_root(1 + c * norm2), per_g = 1 / g;
    const Vec<double> sum = 1 + g, to_ball = 1 / sum, e = norm2 / sum;
    const Vec<double> sum_low = exact_multiply_add(c, e, 2 - sum);
    const Vec<double> residual = (exact_multiply_add(-e, sum, high) + low) - e * sum_low;
    const Vec<double> e_low = 0.5 * residual * per_g;
    of.rise.set(at, e, e_low);
    of.height.set(at, g, exact_multiply_add(c, e, 1 - g) + c * e_low);
    store(of.per_height + at, per_g);
    store(of.to_ball + at, to_ball);
    store(of.least_sum + at, kLeastFraction * norm2 + FastRange<T>::kTinyGap2);
  }

  // Adds to the gradient of each point y of `side` its pairs with the points x of `other`.
  // `weights` comes with each pair's -w, and has a row for each x.
  __attribute__((noinline)) void add_gradient(const Side side, const Side other, T* weights) const {
    const PerPoint &x = *other.of, &y = *side.of;
    const Panel<T>& into = side.view;
    T *const minus_ks = factors, of_y[kTile];
    for (int j = 0; j < into.count; j += kLanes<T>) {
      const Real g = load(y.height.high + j), g_low = load(y.height.low + j);
      const Real minus_per_g = -load(y.per_height + j), to_ball = load(y.to_ball + j);
      Real sum = 0;
      for (int i = 0; i < other.view.count; ++i) {
        const Real weight = load(weights + i * kTile + j) * (x.to_ball[i] * to_ball);
        const Real minus_k = x.height.high[i] * minus_per_g;
        store(weights + i * kTile + j, weight);
        store(minus_ks + i * kTile + j, minus_k);
        sum += weight * scaled_difference(x.height.high[i], x.height.low[i], minus_k, g, g_low);
      }
      store(of_y + j, sum * minus_per_g);
    }
    for (int j = 0; j < into.count; ++j) {
      T* const grad = into.template exact_grad_of<Hyperboloid<double>>(j);
      const T* const point = into.points + j * into.stride;
      for (int64_t at = 0; at < width_; at += kLanes<T>)
        store(grad + at, load(grad + at) + of_y[j] * load(point + at));
    }
    product<Form::kWeightedScaledGap, T>(
        {weights, 1, kTile, other.points, into.stride, other.view.count, into.exact_grad,
         into.stride, true, &ahead_, into.points, minus_ks},
        into.count, width_);
  }

  int64_t width_;
  Lookahead& ahead_;
  T* weights_;  // (kTile, kTile): the transposed tile, for the gradient of the rows
};

}  // namespace
}  // namespace hyperbolic
