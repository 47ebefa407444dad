// Which pairs a softmax leaves out.
#pragma once

#include "problems.h"

namespace hyperbolic {

// A bit for each of a row's `count` columns from `first` on, of which there are up to 64.
HYPERBOLIC_INLINE uint64_t excluded_columns(const PairProblem& p, int64_t segment, int64_t row,
                                            int64_t first, int count) {
  uint64_t bits = 0;
  const auto mark = [&](int64_t column) {
    const bool is_here = column >= first && column < first + count;
    if (is_here) bits |= uint64_t{1} << (column - first);
    return is_here;
  };
  const SoftmaxSide &own = p.of_x, &other = p.of_y;
  if (own.skipped != nullptr) mark(own.skipped[segment * p.x.size[1] + row]);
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
  while (low < end && mark(own.excluded[low])) ++low;
  return bits;
}

}  // namespace hyperbolic
