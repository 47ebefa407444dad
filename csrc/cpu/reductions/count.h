// Counts the pairs below each of their row's bars.
#pragma once

#include "cpu/tile.h"
#include "reductions/reduction.h"

namespace hyperbolic {
namespace {

template <class T>
class Count : public Reduction {
 public:
  static constexpr bool kDoubts = true;
  struct Memory {
    T t[kTile * kTile];  // NaN for a pair that is left out, or exact
  };

  Count(const PairProblem& p, Memory& memory) : bars_(p.bars), memory_(memory) {}

  static Needs needs(const PairProblem&) { return Needs::kT; }

  void start(const PairJob& job) {
    segment_ = job.segment;
    counts_ = bars_.counts.at<int64_t>(job.segment, job.replica);
  }

  void enter(const Tile& tile) { first_row_ = tile.rows.start; }

  HYPERBOLIC_INLINE Term<Vec<T>> add(const FastVisit<Vec<T>>& visit, Vec<T> kept) const {
    store(memory_.t + visit.i * kTile + visit.j, select(visit.is_fast && kept > 0, visit.t, NAN));
    return {};
  }

  Term<double> add(const ExactVisit& visit, double kept) const {
    const Bars::Run run = bars_.of_row(first_row_ + visit.i);
    for (int64_t k = run.begin; kept > 0 && k < run.end; ++k) {
      counts_[k] += visit.root_t < bars_.root(segment_, k);
    }
    return {};
  }

  // Out of line, and with copies, so that the loop over a row's bars has all it needs in registers.
  template <class ExactRoot>
  __attribute__((noinline)) void settle(const Tile& tile, ExactRoot exact_root) const {
    const uint64_t in_tile = ~uint64_t{0} >> (kTile - tile.columns.count);
    const Band<T>* const bands = bars_.bands_of<T>(segment_);
    int64_t* const counts = counts_;
    for (int i = 0; i < tile.rows.count; ++i) {
      const Row row(memory_.t + i * kTile);
      const Bars::Run run = bars_.of_row(first_row_ + i);
      for (int64_t k = run.begin; k < run.end; ++k) {
        const uint64_t may_be = in_tile & row.columns_below(bands[k].high);
        if (!may_be) break;
        const uint64_t sure = in_tile & row.columns_below(bands[k].low);
        counts[k] += __builtin_popcountll(sure);
        if (may_be != sure) counts[k] += count_exactly(i, may_be & ~sure, k, exact_root);
      }
    }
  }

 private:
  struct Row {
    static constexpr int kVectors = kTile / kLanes<T>;
    Vec<T> t[kVectors];

    HYPERBOLIC_INLINE explicit Row(const T* from) {
      for (int n = 0; n < kVectors; ++n) t[n] = load(from + n * kLanes<T>);
    }

    HYPERBOLIC_INLINE uint64_t columns_below(Vec<T> limit) const {
      uint64_t columns = 0;
#pragma GCC unroll 8
      for (int n = 0; n < kVectors; ++n) columns |= (t[n] < limit).lanes() << n * kLanes<T>;
      return columns;
    }
  };

  template <class ExactRoot>
  __attribute__((cold, noinline)) int count_exactly(int i, uint64_t columns, int64_t bar,
                                                    ExactRoot exact_root) const {
    int count = 0;
    for (; columns; columns &= columns - 1)
      count += exact_root(i, __builtin_ctzll(columns)) < bars_.root(segment_, bar);
    return count;
  }

  const Bars& bars_;
  Memory& memory_;
  int64_t segment_ = 0, first_row_ = 0;
  int64_t* counts_ = nullptr;
};

}  // namespace
}  // namespace hyperbolic
