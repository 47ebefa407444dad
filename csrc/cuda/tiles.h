// The part of a pairwise op that one block takes: a slot of rows, and the tiles of one split of
// their columns. sizes.h says how a tile is divided among the threads.
#pragma once

#include "cuda/memory.h"

namespace hyperbolic::cuda {

// The rows of a block, which are a slot of one segment.
struct Rows {
  int64_t segment;
  int64_t position;  // that of the segment's first point, as layouts/padded.h defines it
  int64_t first;     // the first row's index within the segment
  int count;
  int64_t columns;  // the number of columns in the whole segment
  int split;        // which split of those columns the block takes
};

// A tile has the block's rows, and these columns.
struct Tile {
  int64_t first_column;
  int columns;
};

// Steps through the tiles of a block's split. In a symmetric problem they go outward from the
// diagonal tile, whose columns include the block's rows. That tile comes first, then those after
// it, and then those before it in reverse. The reader of tree paths relies on this order.
template <class Shape>
class TileWalk {
 public:
  HYPERBOLIC_DEVICE TileWalk(const Rows& rows, int splits, bool is_symmetric)
      : columns_(rows.columns),
        tiles_(rows.count > 0 ? divide_up(columns_, Shape::kColumns) : 0),
        diagonal_(is_symmetric ? rows.first / Shape::kColumns : 0),
        step_(int64_t{tiles_} * rows.split / splits),
        end_(int64_t{tiles_} * (rows.split + 1) / splits) {}

  HYPERBOLIC_DEVICE bool has_tile(int ahead = 0) const { return step_ + ahead < end_; }
  HYPERBOLIC_DEVICE void advance() { ++step_; }

  HYPERBOLIC_DEVICE Tile tile(int ahead = 0) const {
    const int step = step_ + ahead;
    const int64_t first =
        int64_t{step < tiles_ - diagonal_ ? diagonal_ + step : tiles_ - 1 - step} * Shape::kColumns;
    return {first, int(smaller<int64_t>(columns_ - first, Shape::kColumns))};
  }

 private:
  const int64_t columns_;
  const int tiles_, diagonal_;
  int step_;
  const int end_;
};

}  // namespace hyperbolic::cuda
