// Reads the target of targets/tree_paths.h on the CPU. The path between the words i < j needs the
// least depth of the words i + 1 to j.
//
// If row i lies before the tile's columns, that range has two parts: the words from i + 1 up to the
// first column, and the columns up to j. Each row and each column keeps the minimum of its part, so
// a pair takes one more minimum. A tile on the diagonal is filled in whole instead.
#pragma once

#include "cpu/targets/reader.h"
#include "targets/tree_paths.h"

namespace hyperbolic {
namespace {

template <class T>
class TargetReader<TreePaths, T> : public ReaderBase {
 public:
  TargetReader(const PairProblem&, const TreePaths& tree, Arena& arena, int64_t rows)
      : depths_(tree.depth),
        paths_(arena.take<T>(kTile * kTile)),
        column_depth_(arena.take<T>(kTile)),
        lowest_within_(arena.take<T>(kTile)),
        row_depth_(arena.take<T>(rows)),
        lowest_before_(arena.take<T>(rows)) {}

  void enter_columns(int64_t position, Span rows, Span columns) {
    const int64_t* depth = depths_ + position;
    T lowest = INFINITY;
    for (int j = 0; j < round_up(columns.count, kLanes<T>); ++j) {
      const T here = j < columns.count ? depth[columns.start + j] : 0;
      column_depth_[j] = here;
      lowest_within_[j] = lowest = smaller(lowest, here);
    }
    first_row_ = rows.start;
    const int64_t rows_end = smaller(rows.start + rows.count, columns.start);
    for (passed_ = passed_ < rows_end ? rows_end : passed_; passed_ < columns.start; ++passed_) {
      lowest_passed_ = smaller(lowest_passed_, depth[passed_]);
    }
    lowest = lowest_passed_;
    for (int64_t i = rows_end - 1; i >= rows.start; --i) {
      row_depth_[i - first_row_] = depth[i];
      lowest_before_[i - first_row_] = lowest;
      lowest = smaller<T>(lowest, depth[i]);
    }
  }

  void enter(const Tile& tile) {
    is_diagonal_ = tile.is_diagonal;
    tile_row_ = tile.rows.start - first_row_;
    if (is_diagonal_) fill_diagonal(tile.rows.count);
  }

  template <class Real>
  HYPERBOLIC_INLINE Real at(int i, int j) const {
    if (is_diagonal_) return read<Real>(paths_ + i * kTile + j);
    const Real lowest =
        minimum(Real(lowest_before_[tile_row_ + i]), read<Real>(lowest_within_ + j));
    return path_length(Real(row_depth_[tile_row_ + i]), read<Real>(column_depth_ + j), lowest);
  }

 private:
  // Each column's least depth is carried upward from the diagonal.
  void fill_diagonal(int count) {
    for (int j = 0; j < count; j += kLanes<T>) {
      const Vec<T> depth_j = load(column_depth_ + j), column = lane_numbers<T>() + j;
      Vec<T> lowest = INFINITY;
      for (int i = smaller(j + kLanes<T>, count) - 1; i >= 0; --i) {
        const Vec<T> depth_i = column_depth_[i];
        store(paths_ + i * kTile + j, select(column > i, path_length(depth_i, depth_j, lowest), 0));
        lowest = select(column >= i, minimum(lowest, depth_i), lowest);
      }
    }
  }

  const int64_t* depths_;
  T* paths_;  // (kTile, kTile), for a tile on the diagonal
  T *column_depth_,
      *lowest_within_;             // each column's depth, and the least from the first column to it
  T *row_depth_, *lowest_before_;  // each row's depth, and the least between it and the columns
  int64_t first_row_ = 0, tile_row_ = 0;
  // This is the least depth of the words after the job's rows and before the word `passed_`.
  int64_t passed_ = 0, lowest_passed_ = INT64_MAX;
  bool is_diagonal_ = false;
};

}  // namespace
}  // namespace hyperbolic
