// The kernel "ranks", which makes a histogram of each row's pairs over the row's thresholds. A pair
// counts once, for the lowest threshold that it is below, and the op then takes running sums.
//
// It takes x (B, N, D), y (B, M, D), c, geometry, the exclusions of targets/kept.h, and the four
// arrays below. Pairs are compared by t (see glossary.h), which rises with the distance. A fast t
// is slightly off, so a pair too near a threshold is `borderline`, and is computed again exactly.
#pragma once

#include "layouts/padded.h"
#include "reductions/reduction.h"
#include "targets/kept.h"

namespace hyperbolic {

// A pair whose fast t is below `low` is surely below the threshold, and one from `high` on is
// surely not. Between the two it is borderline.
template <class T>
struct Band {
  T low, high;
};

// The thresholds of one row are contiguous, in descending order. K is their number over all rows.
struct CountBelow : ReductionBase {
  static constexpr bool kIgnoresOrder = true, kHasBorderline = true;
  const int64_t* starts;  // (N + 1): where each row's thresholds begin
  Array thresholds;       // (1, B, K) in float64: the root of t at each threshold
  Array bands;            // (B, K, 2): the `Band` of each threshold
  Array counts;           // (B, splits, K) in int64; the kernel adds to these

  void read(Arguments& arguments, const PairProblem& p) {
    starts = arguments.vector<const int64_t>("threshold_starts", p.x.size[1] + 1);
    thresholds = arguments.dense("thresholds", {1, p.segments, kAny}, Dtype::kFloat64);
    const int64_t count = thresholds.size[2];
    bands = arguments.dense("bands", {p.segments, count, 2}, p.x.dtype);
    counts = arguments.dense("counts", {p.segments, kAny, count}, Dtype::kInt64);
    require(count <= 1 || bands.stride[1] == 2, "bands", "has strided rows");
    require(counts.size[1] > 0, "counts", "has the wrong shape");
  }

  Splits splits() const { return {counts.size[1], 0}; }
  static HYPERBOLIC_INLINE Needs needs(const PairProblem&) { return Needs::kT; }

  struct Range {
    int64_t begin, end;
  };

  // Returns the lowest threshold k of the range for which `is_below(k)` holds, by binary search. If
  // there is none, the result is below `range.begin`.
  template <class IsBelow>
  static HYPERBOLIC_INLINE int64_t lowest_above(Range range, IsBelow is_below) {
    int64_t found = range.begin - 1;
    for (int64_t open = range.end - range.begin; open > 0; open >>= 1) {
      const int64_t probe = smaller(found + ((open + 1) >> 1), range.end - 1);
      found = is_below(probe) ? probe : found;
    }
    return found;
  }

  // Returns the indices of the row's thresholds.
  HYPERBOLIC_INLINE Range of_row(int64_t row) const {
    const int64_t count = thresholds.size[2];
    return {clamp(starts[row], 0, count), clamp(starts[row + 1], 0, count)};
  }
  HYPERBOLIC_INLINE const double* roots_of(int64_t segment) const {
    return thresholds.at<double>(0, segment);
  }
  template <class T>
  HYPERBOLIC_INLINE const Band<T>* bands_of(int64_t segment) const {
    return reinterpret_cast<const Band<T>*>(bands.at<T>(segment, 0));
  }
};

struct Ranks : PairOp<Padded, Kept, CountBelow> {
  explicit Ranks(Arguments& arguments) : PairOp(arguments, PairedWith::kY) {}
};

}  // namespace hyperbolic
