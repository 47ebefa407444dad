// The target that says whether each pair is kept, or left out of a softmax or of a count.
#pragma once

#include "targets/target.h"

namespace hyperbolic {

// The pairs that the points of one side leave out. A pointer is null if it would leave out none.
struct Exclusions {
  const int64_t* skipped = nullptr;  // (segments, points): one partner for each point to leave out
  // More partners to leave out, the same in every segment, as compressed sparse rows. Those of
  // point i are excluded[starts[i]] up to before excluded[starts[i + 1]], in ascending order.
  const int64_t *starts = nullptr, *excluded = nullptr;
  int64_t excluded_count = 0;

  void read(Arguments& arguments, const char* starts_name, const char* name, int64_t points) {
    const Array list = arguments.dense(name, {1, 1, kAny}, Dtype::kInt64, kOptional);
    starts = arguments.vector<const int64_t>(starts_name, points + 1, kOptional);
    require(list.given == (starts != nullptr), "the exclusions", "are incomplete");
    excluded = list.at<int64_t>(0, 0);
    excluded_count = list.size[2];
  }
};

struct Kept : NoTarget {
  Exclusions rows, columns;  // The columns' lists name the same pairs, for use after `swap_sides`.
  bool skips_diagonal = false;  // whether each row leaves out the column of its own index

  void read(Arguments& arguments, const PairProblem& p) {
    rows.read(arguments, "excluded_starts", "excluded", p.x.size[1]);
  }

  void swap_sides() { std::swap(rows, columns); }

  // Returns a set bit for each column that the row leaves out, among the `count` columns from
  // `first` on. There are at most 64 of those.
  HYPERBOLIC_INLINE uint64_t excluded_columns(const PairProblem& p, int64_t segment, int64_t row,
                                              int64_t first, int count) const {
    uint64_t bits = skips_diagonal ? bit_of(row, first, count) : 0;
    if (rows.skipped) bits = bit_of(rows.skipped[segment * p.x.size[1] + row], first, count);
    for (int j = 0; columns.skipped && j < count; ++j) {
      bits |= uint64_t{columns.skipped[segment * p.y.size[1] + first + j] == row} << j;
    }
    if (!rows.starts) return bits;

    // A binary search finds the row's first excluded column from `first` on.
    const int64_t end = clamp(rows.starts[row + 1], 0, rows.excluded_count);
    int64_t low = clamp(rows.starts[row], 0, end);
    for (int64_t high = end; low < high;) {
      const int64_t middle = low + (high - low) / 2;
      if (rows.excluded[middle] < first)
        low = middle + 1;
      else
        high = middle;
    }
    for (; low < end && rows.excluded[low] < first + count; ++low) {
      bits |= bit_of(rows.excluded[low], first, count);
    }
    return bits;
  }

  // Returns the column's bit, or 0 if it is not among the `count` columns from `first` on.
  static HYPERBOLIC_INLINE uint64_t bit_of(int64_t column, int64_t first, int count) {
    return column >= first && column < first + count ? uint64_t{1} << (column - first) : 0;
  }
};

}  // namespace hyperbolic
