// The count behind `ranks` on the CPU. ops/ranks.h has its arguments and defines a band, and
// cpu/pairs.h has the kernel that calls this reducer.
//
// The reducer stores a tile's t, and then compares each row with each of its thresholds, which
// gives a bit for each column. The thresholds descend, so a row stops at the first that no pair is
// below.
#include "ops/ranks.h"
#include "cpu/pairs.h"
#include "cpu/targets/kept.h"

namespace hyperbolic {
namespace {

template <class T>
class Reducer<CountBelow, T> : public ReducerBase {
 public:
  struct Memory {
    T t[kTile * kTile];  // NaN for a pair that is left out, or exact
  };

  Reducer(const PairProblem&, const CountBelow& below, Memory& memory)
      : below_(below), memory_(memory) {}

  void start(const PairJob& job) {
    segment_ = job.segment;
    counts_ = below_.counts.at<int64_t>(job.segment, job.split);
  }

  void enter(const Tile& tile) { first_row_ = tile.rows.start; }

  HYPERBOLIC_INLINE Term<Vec<T>> add(const FastVisit<Vec<T>>& visit, Vec<T> kept) const {
    store(memory_.t + visit.i * kTile + visit.j, select(visit.is_fast && kept > 0, visit.t, NAN));
    return {};
  }

  Term<double> add(const ExactVisit& visit, double kept) const {
    const CountBelow::Range range = below_.of_row(first_row_ + visit.i);
    for (int64_t k = range.begin; kept > 0 && k < range.end; ++k) {
      counts_[k] += visit.root_t < below_.roots_of(segment_)[k];
    }
    return {};
  }

  // Counts the tile's fast pairs. It is kept out of line and makes local copies, so that the loop
  // over a row's thresholds has all that it needs in registers.
  template <class ExactRoot>
  __attribute__((noinline)) void resolve(const Tile& tile, ExactRoot exact_root) const {
    const uint64_t in_tile = ~uint64_t{0} >> (kTile - tile.columns.count);
    const Band<T>* const bands = below_.bands_of<T>(segment_);
    int64_t* const counts = counts_;
    for (int i = 0; i < tile.rows.count; ++i) {
      const Row row(memory_.t + i * kTile);
      const CountBelow::Range range = below_.of_row(first_row_ + i);
      for (int64_t k = range.begin; k < range.end; ++k) {
        const uint64_t maybe = in_tile & row.columns_below(bands[k].high);
        if (!maybe) break;
        const uint64_t sure = in_tile & row.columns_below(bands[k].low);
        counts[k] += __builtin_popcountll(sure);
        if (maybe != sure) counts[k] += count_exactly(i, maybe & ~sure, k, exact_root);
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

  // Returns how many of these borderline columns of row i are truly below the threshold.
  template <class ExactRoot>
  __attribute__((cold, noinline)) int count_exactly(int i, uint64_t columns, int64_t threshold,
                                                    ExactRoot exact_root) const {
    int count = 0;
    for (; columns; columns &= columns - 1)
      count += exact_root(i, __builtin_ctzll(columns)) < below_.roots_of(segment_)[threshold];
    return count;
  }

  const CountBelow& below_;
  Memory& memory_;
  int64_t segment_ = 0, first_row_ = 0;
  int64_t* counts_ = nullptr;
};

}  // namespace

HYPERBOLIC_CPU_PAIR_OP(Ranks, "ranks");

}  // namespace hyperbolic
