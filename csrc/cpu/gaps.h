// Squared Euclidean gaps for a tile of pairs, by the cheapest method that is accurate.
//
// A Gram product cancels for a pair that is close beside its norms. A few such pairs are handed
// to the exact path; a tile with many is done again from differences.
#pragma once

#include "cpu/panel.h"
#include "cpu/products.h"
#include "cpu/tile.h"

namespace hyperbolic {
namespace {

template <class T>
class Gaps {
 public:
  T* values;       // (kTile, kTile), negative for a pair that needs the exact path, or no pair
  uint16_t* slow;  // where in `values` the former are
  int slow_count = 0;
  bool from_differences = false;  // then so must the gradient be

  Gaps(const PairProblem& p, Arena& arena, Lookahead& ahead)
      : values(arena.take<T>(kTile * kTile)),
        slow(arena.take<uint16_t>(kTile * kTile)),
        p_(p),
        ahead_(ahead),
        transposed_(arena.take<T>(round_up(p.width(), kLanes<T>) * kTile)) {
    // Summing in runs makes the rounding error grow with the root of the width. It stays below
    // (run + runs + 8) / 4 roundings of |x|^2 + |y|^2, and a gap may lose 112 roundings of itself.
    const int64_t width = p.width();
    while (run_ * run_ < width) run_ *= 2;
    const double roundings = (smaller(width, run_) + (width + run_ - 1) / run_ + 8) / 4.;
    closeness_ = roundings / (kIsSingle<T> ? 112 : 1792);
  }

  void forget_columns() { is_transposed_ = false; }

  void compute(const Tile& tile, const Panel<T>& rows, const Panel<T>& columns) {
    const Block block{tile, rows, columns};
    const bool was_kept = p_.gaps.given && p_.needs_gradient();
    slow_count = 0;
    from_differences = p_.width() <= kNarrow || !(was_kept ? try_kept(block) : try_gram(block));
    if (from_differences) {
      slow_count = 0;
      if (was_kept)
        read_tile(p_.gaps, tile, values);
      else
        fill<Form::kSquaredGap>(block, 0, rows.count);
      screen<false>(block, 0, rows.count, 0);
    }
    if (p_.gaps.given && p_.out.given) write_tile(values, tile, p_.gaps);
    for (int at = rows.count * kTile; at % (kLanes<T> * kTile) != 0; at += kLanes<T>) {
      store(values + at, Vec<T>(-1));
    }
  }

 private:
  static constexpr int kNarrow = 4;      // up to this width, close pairs are the rule
  static constexpr int kSampleRows = 6;  // enough to notice a cluster before paying for its Gram
  static constexpr int kSlowCost = 48;  // an exact pair, in units of what differences add to a pair

  struct Block {
    const Tile& tile;
    const Panel<T>&rows, &columns;
  };

  // Whether few enough pairs are slow, as `screen_rows(begin, end)` finds them.
  template <class Screen>
  bool has_few_slow(const Tile& tile, Screen screen_rows) {
    const int rows = tile.rows.count, sample = smaller(kSampleRows, rows);
    screen_rows(0, sample);
    if (slow_count * kSlowCost > 2 * sample * tile.columns.count) return false;
    screen_rows(sample, rows);
    return slow_count * kSlowCost * (1 + tile.is_diagonal) <= rows * tile.columns.count;
  }

  bool try_gram(const Block& block) {
    return has_few_slow(block.tile, [&](int begin, int end) {
      fill<Form::kProduct>(block, begin, end);
      screen<true>(block, begin, end, closeness_);
    });
  }

  // A kept gap is accurate even for a close pair, but the gradient's product would cancel there.
  bool try_kept(const Block& block) {
    read_tile(p_.gaps, block.tile, values);
    return has_few_slow(block.tile,
                        [&](int begin, int end) { screen<false>(block, begin, end, closeness_); });
  }

  // The sums over the coordinates, for rows `begin` to `end`.
  template <Form kForm>
  void fill(const Block& block, int begin, int end) {
    const Panel<T>&rows = block.rows, &columns = block.columns;
    const int64_t width = p_.width();
    if (!is_transposed_) {
      transpose(columns.points, columns.stride, columns.count, width, transposed_, kTile);
      is_transposed_ = true;
    }
    const int step = block.tile.is_diagonal ? 2 * kLanes<T> : kTile;
    for (int j = 0; j < columns.count; j += step) {
      const int count = smaller(end, block.tile.rows_before(j + step)) - begin;
      for (int64_t at = 0; at == 0 || at < width; at += run_) {
        product<kForm, T>(
            {rows.points + begin * rows.stride + at, rows.stride, 1, transposed_ + at * kTile + j,
             kTile, smaller(run_, width - at), values + begin * kTile + j, kTile, at > 0, &ahead_},
            count, smaller<int>(step, columns.count - j));
      }
    }
  }

  // Makes squared gaps of the sums, and sets aside those that are too small to trust.
  template <bool kIsGram>
  __attribute__((noinline)) void screen(const Block& block, int begin, int end, T closeness) {
    const Panel<T> rows = block.rows, columns = block.columns;
    T *const tile = values, row_bound[kTile];
    for (int i = 0; i < end; i += kLanes<T>) {
      store(row_bound + i, load(rows.floor + i) + closeness * load(rows.norm2 + i));
    }
    for (int j = 0; j < columns.count; j += kLanes<T>) {
      const Vec<T> norm2 = load(columns.norm2 + j), column = lane_numbers<T>() + j;
      // Past the edge lies whatever the memory last held, and nothing reaches NaN.
      const Mask<T> is_column = column < columns.count;
      const Vec<T> column_bound =
          select(is_column, load(columns.floor + j) + closeness * norm2, NAN);
      const uint64_t in_tile = is_column.lanes();
      const auto gap2_at = [&](int i) {
        const Vec<T> sum = load(tile + i * kTile + j);
        return kIsGram ? (rows.norm2[i] + norm2) - 2 * sum : sum;
      };
      int i = begin;
      for (const int above = smaller(end, block.tile.rows_before(j)); i < above; ++i) {
        const Vec<T> gap2 = gap2_at(i);
        keep(tile, i * kTile + j, gap2, gap2 >= row_bound[i] + column_bound, in_tile);
      }
      for (; i < smaller(end, block.tile.rows_before(j + kLanes<T>)); ++i) {
        // A point is at 0 from itself, however its sum was rounded.
        const Vec<T> gap2 = select(column == i, Vec<T>(0), gap2_at(i));
        const Vec<T> bound = select(column == i, Vec<T>(rows.floor[i] < INFINITY ? 0 : 1),
                                    row_bound[i] + column_bound);
        const Mask<T> is_pair = column >= i;
        keep(tile, i * kTile + j, gap2, is_pair && gap2 >= bound, in_tile & is_pair.lanes());
      }
    }
  }

  HYPERBOLIC_INLINE void keep(T* tile, int at, Vec<T> gap2, Mask<T> is_fast, uint64_t pairs) {
    const uint64_t fast = is_fast.lanes();
    if (__builtin_expect(fast != (1 << kLanes<T>)-1, false)) {
      gap2 = select(is_fast, gap2, -1);
      for (pairs &= ~fast; pairs; pairs &= pairs - 1) {
        slow[slow_count++] = at + __builtin_ctzll(pairs);
      }
    }
    store(tile + at, gap2);
  }

  const PairProblem& p_;
  Lookahead& ahead_;
  T* transposed_;  // (width, kTile): the columns' points
  bool is_transposed_ = false;
  int64_t run_ = 64;
  T closeness_;  // the least squared gap, over |x|^2 + |y|^2, that a Gram product may serve
};

}  // namespace
}  // namespace hyperbolic
