// Fetches the next tile of the caller's matrices while this tile's products run.
//
// A tile's rows are short and far apart, so the processor does not see them coming by itself.
#pragma once

#include "cpu/tile.h"

namespace hyperbolic {
namespace {

class Lookahead {
 public:
  void aim(const PairProblem& p, const Tile& tile) {
    count_ = 0;
    const Array& matrix = p.out.given ? p.out : p.target;
    add(matrix, tile);
    if (p.is_symmetric() && !tile.is_diagonal) add(matrix, tile.mirrored());
    add(p.gaps, tile);
  }

  // Brings the next rows of each matrix as far as the second level of the cache.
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
    if (!array.given || array.stride[2] != 1) return;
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
