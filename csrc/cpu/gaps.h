// Computes gap2 = |p_x - p_y|^2 for a tile of pairs, by the cheapest method that is accurate.
// glossary.h defines the symbols.
//
// The cheap method is a Gram product: |p_x|^2 + |p_y|^2 - 2 p_x . p_y. It cancels for a pair whose
// gap is small beside its norms. If a tile has few such pairs, they are listed to be computed as
// exact pairs. If it has many, the whole tile is computed again from the differences of the
// coordinates.
#pragma once

#include "cpu/panel.h"
#include "cpu/products.h"
#include "cpu/tile.h"

namespace hyperbolic {
namespace {

template <class T>
class Gaps {
 public:
  // (kTile, kTile): each gap2, or a negative number for an exact pair and where there is no pair.
  T* values;
  uint16_t* exact;  // the indices in `values` of the exact pairs
  int exact_count = 0;
  bool from_differences = false;  // If the gaps needed differences, the gradient needs them too.

  // `saved` is null, or else the caller's matrix that keeps the gaps for a backward pass.
  Gaps(const PairProblem& p, const Array* saved, bool is_backward, Arena& arena, Lookahead& ahead)
      : values(arena.take<T>(kTile * kTile)),
        exact(arena.take<uint16_t>(kTile * kTile)),
        p_(p),
        saved_(saved),
        is_backward_(is_backward),
        ahead_(ahead),
        transposed_(arena.take<T>(round_up(p.width(), kLanes<T>) * kTile)) {
    // The coordinates are summed in runs, which makes the rounding error grow with the root of the
    // width. It stays below (run + runs + 8) / 4 roundings of |p_x|^2 + |p_y|^2. In float32, a gap2
    // may be off by 112 roundings of itself.
    const int64_t width = p.width();
    while (run_ * run_ < width) run_ *= 2;
    const double roundings = (smaller(width, run_) + (width + run_ - 1) / run_ + 8) / 4.;
    closeness_ = roundings / (kIsSingle<T> ? 112 : 1792);
  }

  // This must be called before a tile with other columns than the last.
  void forget_columns() { is_transposed_ = false; }

  void compute(const Tile& tile, const Panel<T>& rows, const Panel<T>& columns) {
    const Block block{tile, rows, columns};
    const bool was_saved = saved_ && is_backward_;
    exact_count = 0;
    from_differences = p_.width() <= kNarrow || !(was_saved ? try_saved(block) : try_gram(block));
    if (from_differences) {
      exact_count = 0;
      if (was_saved)
        read_tile(*saved_, tile, values);
      else
        fill<Form::kSquaredGap>(block, 0, rows.count);
      screen<false>(block, 0, rows.count, 0);
    }
    if (saved_ && !is_backward_) write_tile(values, tile, *saved_);
    // The strips read whole stacks of rows, so the rows just past the last are marked as empty.
    for (int at = rows.count * kTile; at % (kLanes<T> * kTile) != 0; at += kLanes<T>) {
      store(values + at, Vec<T>(-1));
    }
  }

 private:
  // Up to this width, close pairs are so common that no Gram product is tried.
  static constexpr int kNarrow = 4;
  // So many rows are tried first, to notice a cluster before paying for its whole Gram product.
  static constexpr int kSampleRows = 6;
  // An exact pair costs this many times as much as using differences adds to one pair.
  static constexpr int kExactCost = 48;

  struct Block {
    const Tile& tile;
    const Panel<T>&rows, &columns;
  };

  // Runs `screen_rows(begin, end)` over the tile, and returns whether it found few enough exact
  // pairs.
  template <class Screen>
  bool has_few_exact(const Tile& tile, Screen screen_rows) {
    const int rows = tile.rows.count, sample = smaller(kSampleRows, rows);
    screen_rows(0, sample);
    if (exact_count * kExactCost > 2 * sample * tile.columns.count) return false;
    screen_rows(sample, rows);
    return exact_count * kExactCost * (1 + tile.is_diagonal) <= rows * tile.columns.count;
  }

  bool try_gram(const Block& block) {
    return has_few_exact(block.tile, [&](int begin, int end) {
      fill<Form::kProduct>(block, begin, end);
      screen<true>(block, begin, end, closeness_);
    });
  }

  // A saved gap is accurate even for a close pair, but the gradient's product would cancel there.
  bool try_saved(const Block& block) {
    read_tile(*saved_, block.tile, values);
    return has_few_exact(block.tile,
                         [&](int begin, int end) { screen<false>(block, begin, end, closeness_); });
  }

  // Fills the rows from `begin` to before `end` with dot products, or with squared gaps.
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

  // Turns those sums into gap2, and lists as exact the pairs whose gap2 is too small to trust.
  template <bool kIsGram>
  __attribute__((noinline)) void screen(const Block& block, int begin, int end, T closeness) {
    const Panel<T> rows = block.rows, columns = block.columns;
    T *const tile = values, row_bound[kTile];
    for (int i = 0; i < end; i += kLanes<T>) {
      store(row_bound + i, load(rows.gap_floor + i) + closeness * load(rows.norm2 + i));
    }
    for (int j = 0; j < columns.count; j += kLanes<T>) {
      const Vec<T> norm2 = load(columns.norm2 + j), column = lane_numbers<T>() + j;
      // Beyond the last column lies whatever the memory held before. No value reaches a bound of
      // NaN.
      const Mask<T> is_column = column < columns.count;
      const Vec<T> column_bound =
          select(is_column, load(columns.gap_floor + j) + closeness * norm2, NAN);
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
        const Vec<T> bound = select(column == i, Vec<T>(rows.gap_floor[i] < INFINITY ? 0 : 1),
                                    row_bound[i] + column_bound);
        const Mask<T> is_pair = column >= i;
        keep(tile, i * kTile + j, gap2, is_pair && gap2 >= bound, in_tile & is_pair.lanes());
      }
    }
  }

  // Stores a vector of gaps. `pairs` has a bit for each lane that holds a pair of the tile.
  HYPERBOLIC_INLINE void keep(T* tile, int at, Vec<T> gap2, Mask<T> is_fast, uint64_t pairs) {
    const uint64_t fast = is_fast.lanes();
    if (__builtin_expect(fast != (1 << kLanes<T>)-1, false)) {
      gap2 = select(is_fast, gap2, -1);
      for (pairs &= ~fast; pairs; pairs &= pairs - 1) {
        exact[exact_count++] = at + __builtin_ctzll(pairs);
      }
    }
    store(tile + at, gap2);
  }

  const PairProblem& p_;
  const Array* saved_;
  bool is_backward_;
  Lookahead& ahead_;
  T* transposed_;  // (width, kTile): the columns' points
  bool is_transposed_ = false;
  int64_t run_ = 64;
  // A Gram product may serve a pair whose gap2 is at least this times |p_x|^2 + |p_y|^2.
  T closeness_;
};

}  // namespace
}  // namespace hyperbolic
