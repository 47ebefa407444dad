// The kernel "ranks", which counts how many of a row's pairs are below each of the row's
// thresholds.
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
