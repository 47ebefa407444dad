// Which pairs a softmax leaves out.
#pragma once

#include "problems.h"

namespace hyperbolic {

// 0 for a column that is not among the `count` from `first` on.
HYPERBOLIC_INLINE uint64_t bit_of(int64_t column, int64_t first, int count) {
  return column >= first && column < first + count ? uint64_t{1} << (column - first) : 0;
}

// A bit for each of a row's `count` columns from `first` on, of which there are up to 64.
HYPERBOLIC_INLINE uint64_t excluded_columns(const PairProblem& p, int64_t segment, int64_t row,
                                            int64_t first, int count) {
  uint64_t bits = 0;
  const SoftmaxSide &own = p.of_x, &other = p.of_y;
  if (own.skipped != nullptr) bits = bit_of(own.skipped[segment * p.x.size[1] + row], first, count);
  for (int j = 0; other.skipped && j < count; ++j) {
    bits |= uint64_t{other.skipped[segment * p.y.size[1] + first + j] == row} << j;
  }
  if (!own.starts) return bits;

  const int64_t end = clamp(own.starts[row + 1], 0, own.excluded_count);
  int64_t low = clamp(own.starts[row], 0, end);
  for (int64_t high = end; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    if (own.excluded[middle] < first)
      low = middle + 1;
    else
      high = middle;
  }
  for (; low < end && own.excluded[low] < first + count; ++low) {
    bits |= bit_of(own.excluded[low], first, count);
  }
  return bits;
}

}  // namespace hyperbolic
