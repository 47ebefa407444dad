// Squared Euclidean gaps for a tile of pairs, by the cheapest method that is accurate.
//
// A Gram product cancels for a pair that is close beside its norms. A few such pairs are handed
// to the exact path; a tile with many is done again from differences.
#pragma once

#include "cpu/panel.h"
#include "cpu/products.h"
#include "cpu/stack.h"

namespace hyperbolic {
namespace {

template <class T>
class Gaps {
 public:
  static constexpr T kSlow =
      -1;  // stands in `values` for a pair that needs the exact path, or none

  T* values;             // (kTile, kTile)
  uint64_t slow[kTile];  // per row, the columns that need the exact path
  bool from_differences;

  Gaps(Arena& arena, int64_t width)
      : values(arena.take<T>(kTile * kTile)),
        transposed_(arena.take<T>(round_up(width, kLanes<T>) * kTile)),
        width_(width) {
    // Summing in runs makes the rounding error grow with the root of the width. It stays below
    // (run + runs + 8) / 4 roundings of |x|^2 + |y|^2, and a gap may lose 112 roundings of itself.
    while (run_ * run_ < width) run_ *= 2;
    const double roundings = (smaller(width, run_) + (width + run_ - 1) / run_ + 8) / 4.;
    closeness_ = roundings / (kIsSingle<T> ? 112 : 1792);
  }

  void set_columns(const Panel<T>& columns) {
    transpose(columns.points, columns.stride, columns.count, width_, transposed_, kTile);
  }

  void compute(const Panel<T>& rows, const Panel<T>& columns, bool is_diagonal) {
    from_differences = width_ <= kNarrow || !try_gram(rows, columns, is_diagonal);
    if (from_differences) fill<Form::kSquaredGap>(rows, columns, is_diagonal, 0, rows.count);
    for (int i = rows.count; i % kStackRows != 0; ++i) {
      for (int j = 0; j < kTile; ++j) values[i * kTile + j] = kSlow;
    }
  }

 private:
  static constexpr int kNarrow = 4;      // up to this width, close pairs are the rule
  static constexpr int kSampleRows = 6;  // enough to notice a cluster before paying for its Gram
  static constexpr int kSlowCost = 48;  // an exact pair, in units of what differences add to a pair

  bool try_gram(const Panel<T>& rows, const Panel<T>& columns, bool is_diagonal) {
    const int sample = smaller<int>(kSampleRows, rows.count);
    int count = fill<Form::kProduct>(rows, columns, is_diagonal, 0, sample);
    if (count * kSlowCost > 2 * sample * columns.count) return false;
    count += fill<Form::kProduct>(rows, columns, is_diagonal, sample, rows.count);
    return count * kSlowCost <= rows.count * columns.count;
  }

  // Fills rows `begin` to `end`, and counts their slow pairs.
  template <Form kForm>
  int fill(const Panel<T>& rows, const Panel<T>& columns, bool is_diagonal, int begin, int end) {
    for (int64_t at = 0; at == 0 || at < width_; at += run_) {
      product<kForm, T>(
          {rows.points + begin * rows.stride + at, rows.stride, 1, transposed_ + at * kTile, kTile,
           smaller(run_, width_ - at), values + begin * kTile, kTile, at > 0},
          end - begin, columns.count);
    }
    const int columns_count = columns.count;
    const T *column_norm2 = columns.norm2, *column_floor = columns.floor;
    const Vec<T> closeness = closeness_;
    int count = 0;
    for (int i = begin; i < end; ++i) {
      const Vec<T> row_norm2 = rows.norm2[i], row_floor = rows.floor[i];
      T* row = values + i * kTile;
      uint64_t fast = 0;
      for (int j = 0; j < columns_count; j += kLanes<T>) {
        Vec<T> gap2 = load(row + j), bound = row_floor + load(column_floor + j);
        if constexpr (kForm == Form::kProduct) {
          const Vec<T> norms = row_norm2 + load(column_norm2 + j);
          gap2 = norms - 2 * gap2;
          bound += closeness * norms;
        }
        const Mask<T> is_fast = gap2 >= bound;
        store(row + j, select(is_fast, gap2, kSlow));
        fast |= is_fast.lanes() << j;
      }
      if (is_diagonal && rows.floor[i] < INFINITY) {
        row[i] = 0;
        fast |= uint64_t{1} << i;
      }
      slow[i] = ~fast & ~uint64_t{0} >> (kTile - columns_count);
      if (slow[i]) count += __builtin_popcountll(slow[i]);
    }
    return count;
  }

  T* transposed_;  // (width, kTile): the columns' points
  int64_t width_, run_ = 64;
  T closeness_;  // the least squared gap, over |x|^2 + |y|^2, that a Gram product may serve
};

}  // namespace
}  // namespace hyperbolic
