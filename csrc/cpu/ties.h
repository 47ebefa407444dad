// Gives a reduction with borderline pairs (reductions/reduction.h) their exact roots of t.
//
// If a point lies at a row's threshold, so does every duplicate of it, and all of those pairs are
// borderline. So a row computes the root only once for each different point among a tile's columns.
#pragma once

#include "cpu/panel.h"

namespace hyperbolic {
namespace {

// `compute(i, j)` gives the root of one pair of the tile. The pairs should come row by row.
template <class T, class Compute>
class TiedRoots {
 public:
  TiedRoots(const Panel<T>& columns, Compute compute) : columns_(columns), compute_(compute) {}

  HYPERBOLIC_INLINE double at(int i, int j) {
    if (!(has_first_ >> j & 1)) find_first_equal(j);
    if (i != row_) has_root_ = 0;
    row_ = i;
    const int first = first_equal_[j];
    if (!(has_root_ >> first & 1)) roots_[first] = compute_(i, first);
    has_root_ |= uint64_t{1} << first;
    return roots_[first];
  }

 private:
  __attribute__((noinline)) void find_first_equal(int j) {
    const auto is_equal = [&](int other) {
      return columns_.width > 0 && columns_.exact_norm2[other] == columns_.exact_norm2[j] &&
             memcmp(columns_.sources[other], columns_.sources[j], columns_.width * sizeof(T)) == 0;
    };
    int first = 0;
    while (first < j && !is_equal(first)) ++first;
    first_equal_[j] = first;
    has_first_ |= uint64_t{1} << j;
  }

  const Panel<T>& columns_;
  Compute compute_;
  int row_ = -1;
  // Each of the two masks has a bit for each column whose entry in the array below it is known.
  uint64_t has_first_ = 0;
  int first_equal_[kTile];  // the first column that has the same point
  uint64_t has_root_ = 0;
  double roots_[kTile];  // with the row `row_`
};

}  // namespace
}  // namespace hyperbolic
