// Computes gap2 = |p_x - p_y|^2 for a tile of pairs, by the cheapest method that is accurate.
// glossary.h defines the symbols.
//
// The cheap method is a Gram product: |p_x|^2 + |p_y|^2 - 2 p_x . p_y. It cancels for a pair whose
// gap is small beside its norms. If a tile has few such pairs, they are listed to be computed as
// exact pairs. If it has many, the whole tile is computed again from the differences of the
// coordinates. On the hyperboloid p is rounded, so even those fail for a pair below its gap floor,
// and a tile with many such pairs goes to scaled_differences.h.
#pragma once

#include "cpu/scaled_differences.h"

namespace hyperbolic {
namespace {

// How a tile's gaps are computed, from the cheapest to the dearest. Its gradient follows suit.
enum class Method { kGram, kDifferences, kScaledDifferences };

template <class T>
class Gaps {
 public:
  // (kTile, kTile): each gap2, or a negative number for an exact pair and where there is no pair.
  T* values;
  uint16_t* exact;  // the indices in `values` of the exact pairs
  int exact_count = 0;
  Method method = Method::kGram;
  ScaledDifferences<T> scaled;

  // `saved` is null, or else the caller's matrix that keeps the gaps for a backward pass.
  Gaps(const PairProblem& p, const Array* saved, bool is_backward, Arena& arena, Lookahead& ahead)
      : values(arena.take<T>(kTile * kTile)),
        exact(arena.take<uint16_t>(kTile * kTile)),
        scaled(arena, p.width(), can_scale(p), ahead),
        p_(p),
        saved_(saved),
        is_backward_(is_backward),
        ahead_(ahead),
        transposed_p_{arena.take<T>(round_up(p.width(), kLanes<T>) * kTile)},
        transposed_x_{arena.take<T>(round_up(p.width(), kLanes<T>) * kTile * can_scale(p))} {
    // The coordinates are summed in runs, which makes the rounding error grow with the root of the
    // width. It stays below (run + runs + 8) / 4 roundings of |p_x|^2 + |p_y|^2. In float32, a gap2
    // may be off by 112 roundings of itself.
    const int64_t width = p.width();
    while (run_ * run_ < width) run_ *= 2;
    const double roundings = (smaller(width, run_) + (width + run_ - 1) / run_ + 8) / 4.;
    closeness_ = roundings / (kIsSingle<T> ? 112 : 1792);
    // Both costs are rough counts of cycles: a pair's formulas, and then its coordinates.
    scaled_exact_cost_ = (250 + 0.8 * width) / (1 + width / (2. * kLanes<T>));
  }

  // This must be called before a tile with other columns than the last.
  void forget_columns() {
    transposed_p_.is_current = transposed_x_.is_current = has_scaled_columns_ = false;
  }

  void compute(const Tile& tile, const Panel<T>& rows, const Panel<T>& columns) {
    const Block block{tile, rows, columns};
    method = p_.width() <= kNarrow ? Method::kDifferences : Method::kGram;
    while (method != Method::kScaledDifferences && !try_method(block)) continue;
    if (method == Method::kScaledDifferences) take_scaled_differences(block);
    if (saved_ && !is_backward_) write_tile(values, tile, *saved_);
    // The strips read several rows at a time, so the rows just past the last are marked as empty.
    for (int at = rows.count * kTile; at % (kLanes<T> * kTile) != 0; at += kLanes<T>) {
      store(values + at, Vec<T>(-1));
    }
  }

 private:
  // Up to this width, close pairs are so common that no Gram product is tried.
  static constexpr int kNarrow = 4;
  // So many rows are tried first, to notice a cluster before paying for its whole Gram product.
  static constexpr int kSampleRows = 6;
  static constexpr int kDiagonalBand = 16;  // rows, which is a multiple of every vector's lanes
  // An exact pair costs this many times as much as using differences adds to one pair.
  static constexpr int kExactCost = 48;
  // Preparing even a small tile for scaled differences costs as much as this many exact pairs.
  static constexpr int kScaledSetupCost = 3;

  struct Block {
    const Tile& tile;
    const Panel<T>&rows, &columns;
  };

  struct Transposed {
    T* points;  // (width, kTile): the columns' points
    bool is_current = false;
  };

  static bool can_scale(const PairProblem& p) {
    return p.space.geometry == GeometryName::kHyperboloid;
  }

  bool was_saved() const { return saved_ && is_backward_; }

  // Computes the tile by `method`. If that leaves too many exact pairs, it chooses a dearer method
  // and returns false.
  bool try_method(const Block& block) {
    const int rows = block.rows.count, columns = block.columns.count;
    const bool is_gram = method == Method::kGram, may_fail = is_gram || can_scale(p_);
    const int sample = may_fail ? smaller(kSampleRows, rows) : rows;
    // A saved gap is accurate even for a close pair, but the gradient's product would cancel there.
    const auto take_rows = [&](int begin, int end) {
      if (was_saved()) return screen<false>(block, begin, end, is_gram ? closeness_ : 0);
      if (is_gram) {
        fill<Form::kProduct>(block, begin, end, transposed_p_);
        return screen<true>(block, begin, end, closeness_);
      }
      fill<Form::kSquaredGap>(block, begin, end, transposed_p_);
      screen<false>(block, begin, end, 0);
    };
    exact_count = below_floor_ = 0;
    if (was_saved()) read_tile(*saved_, block.tile, values);
    take_rows(0, sample);
    if (gives_up(sample * columns, true)) return false;
    if (sample < rows) take_rows(sample, rows);
    return !gives_up(rows * columns / (1 + block.tile.is_diagonal), false);
  }

  // Moves on to another method if that costs less for so many pairs than the exact ones do. A
  // sample may mislead, and a tile that is complete would have to be computed twice.
  bool gives_up(int pairs, bool is_sample) {
    const Method tried = method;
    const int exact_cost = (below_floor_ - kScaledSetupCost) * scaled_exact_cost_;
    if (can_scale(p_) && exact_cost > (is_sample ? pairs : pairs + pairs / 2))
      method = Method::kScaledDifferences;
    else if (exact_count * kExactCost > (is_sample ? 2 * pairs : pairs))
      method = Method::kDifferences;
    return method != tried;
  }

  __attribute__((noinline)) void take_scaled_differences(const Block& of_p) {
    const Tile& tile = of_p.tile;
    const double c = p_.space.c(tile.segment);
    scaled.prepare(scaled.rows, of_p.rows, c);
    if (!has_scaled_columns_) scaled.prepare(scaled.columns, of_p.columns, c);
    has_scaled_columns_ = true;
    const Block block{tile, scaled.rows.view, scaled.columns.view};
    if (was_saved()) {
      read_tile(*saved_, tile, values);
    } else {
      scaled.find_factors();
      fill<Form::kSquaredScaledGap>(block, 0, tile.rows.count, transposed_x_);
      scaled.sums_to_gaps(tile, c, values);
    }
    exact_count = 0;
    screen<false>(block, 0, tile.rows.count, 0);
  }

  // Fills the rows from `begin` to before `end` with the sums over their coordinates.
  template <Form kForm>
  void fill(const Block& block, int begin, int end, Transposed& transposed) {
    const Panel<T>&rows = block.rows, &columns = block.columns;
    const int64_t width = p_.width();
    if (!transposed.is_current) {
      transpose(columns.points, columns.stride, columns.count, width, transposed.points, kTile);
      transposed.is_current = true;
    }
    // On the diagonal, each band of rows starts at the column that has the number of its first row.
    const int band = block.tile.is_diagonal ? kDiagonalBand : kTile;
    for (int i = begin, stop; i < end; i = stop) {
      const int j = i / band * band, corner = i * kTile + j;
      stop = smaller(j + band, end);
      const T* const factors = kForm == Form::kSquaredScaledGap ? scaled.factors + corner : nullptr;
      for (int64_t at = 0; at == 0 || at < width; at += run_) {
        product<kForm, T>({rows.points + i * rows.stride + at, rows.stride, 1,
                           transposed.points + at * kTile + j, kTile, smaller(run_, width - at),
                           values + corner, kTile, at > 0, &ahead_, nullptr, factors},
                          stop - i, columns.count - j);
      }
    }
  }

  // Turns dot products into gap2 if `kIsGram`, and lists as exact the pairs whose gap2 is too small
  // to trust.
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
        keep(tile, i, j, rows, columns, gap2, gap2 >= row_bound[i] + column_bound, in_tile);
      }
      for (; i < smaller(end, block.tile.rows_before(j + kLanes<T>)); ++i) {
        // A point is at 0 from itself, however its sum was rounded.
        const Vec<T> gap2 = select(column == i, Vec<T>(0), gap2_at(i));
        const Vec<T> bound = select(column == i, Vec<T>(rows.gap_floor[i] < INFINITY ? 0 : 1),
                                    row_bound[i] + column_bound);
        const Mask<T> is_pair = column >= i;
        keep(tile, i, j, rows, columns, gap2, is_pair && gap2 >= bound, in_tile & is_pair.lanes());
      }
    }
  }

  // Stores a vector of gaps. `pairs` has a bit for each lane that holds a pair of the tile.
  HYPERBOLIC_INLINE void keep(T* tile, int i, int j, const Panel<T>& rows, const Panel<T>& columns,
                              Vec<T> gap2, Mask<T> is_fast, uint64_t pairs) {
    const uint64_t fast = is_fast.lanes();
    if (__builtin_expect(fast != (1 << kLanes<T>)-1, false)) {
      uint64_t below = (gap2 < rows.gap_floor[i] + load(columns.gap_floor + j)).lanes();
      if (was_saved()) below &= (gap2 >= 0).lanes();  // A pair that was exact stays so.
      gap2 = select(is_fast, gap2, -1);
      for (pairs &= ~fast; pairs; pairs &= pairs - 1) {
        const int lane = __builtin_ctzll(pairs);
        exact[exact_count++] = i * kTile + j + lane;
        below_floor_ += below >> lane & 1;
      }
    }
    store(tile + i * kTile + j, gap2);
  }

  const PairProblem& p_;
  const Array* saved_;
  bool is_backward_;
  Lookahead& ahead_;
  Transposed transposed_p_, transposed_x_;
  bool has_scaled_columns_ = false;
  int below_floor_ = 0;  // This many of the exact pairs need scaled differences to be fast.
  // An exact pair costs this many times as much as using scaled differences adds to one pair.
  int scaled_exact_cost_;
  int64_t run_ = 64;
  // A Gram product may serve a pair whose gap2 is at least this times |p_x|^2 + |p_y|^2.
  T closeness_;
};

}  // namespace
}  // namespace hyperbolic
