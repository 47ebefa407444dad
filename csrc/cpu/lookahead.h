// Prefetches the next tile of the caller's matrices while this tile's matrix products run.
//
// A tile's rows are short and far apart in memory, so the hardware prefetcher does not predict
// them.
#pragma once

#include "cpu/tile.h"

namespace hyperbolic {
namespace {

class Lookahead {
 public:
  // Chooses the tile to prefetch. Either array may be null. A symmetric problem also uses the
  // mirror
  // image of the tile in `matrix`.
  void aim(const Array* matrix, const Array* gaps, bool is_symmetric, const Tile& tile) {
    count_ = 0;
    if (matrix) add(*matrix, tile);
    if (matrix && is_symmetric && !tile.is_diagonal) add(*matrix, tile.mirrored());
    if (gaps) add(*gaps, tile);
  }

  // Brings the next few rows of each matrix into the L2 cache.
  HYPERBOLIC_INLINE void advance(int rows) {
    for (Rows* of = rows_; of < rows_ + count_; ++of) {
      for (int row = smaller(rows, of->left); row > 0; --row, --of->left, of->next += of->stride) {
        for (int at = 0; at < of->bytes; at += kLine) __builtin_prefetch(of->next + at, 0, 2);
      }
    }
  }

 private:
  static constexpr int kLine = 64;

  struct Rows {
    const char* next;
    int64_t stride;
    int bytes, left;
  };

  void add(const Array& array, const Tile& tile) {
    if (array.stride[2] != 1) return;
    with_type(array.dtype, [&](auto zero) {
      constexpr int kSize = sizeof zero;
      const auto* corner =
          array.at<decltype(zero)>(tile.segment, tile.rows.start, tile.columns.start);
      rows_[count_++] = {reinterpret_cast<const char*>(corner), array.stride[1] * kSize,
                         int(tile.columns.count) * kSize, int(tile.rows.count)};
    });
  }

  Rows rows_[3];
  int count_ = 0;
};

}  // namespace
}  // namespace hyperbolic
