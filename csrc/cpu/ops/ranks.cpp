// The count behind `ranks` on the CPU. ops/ranks.h has its arguments and defines a band, and
// cpu/pairs.h has the kernel that calls this reducer.
//
// The reducer stores a tile's t. A row with few thresholds is compared with one after another,
// which gives a bit for each column, and stops at the first that no pair is below. In a row with
// many, each pair finds its threshold by binary search.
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
    if (kept > 0) count_exact(below_.of_row(first_row_ + visit.i), visit.root_t);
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
      const Range range = below_.of_row(first_row_ + i);
      if (range.begin >= range.end) continue;
      const T* const t = memory_.t + i * kTile;
      const Row row(t);
      const uint64_t columns = in_tile & row.columns_below(bands[range.begin].high);
      if (!columns) continue;
      uint64_t borderline = range.end - range.begin <= kMostWalked
                                ? count_by_walking(row, columns, range, bands, counts)
                                : count_by_searching(t, columns, range, bands, counts);
      for (; borderline; borderline &= borderline - 1)
        count_exact(range, exact_root(i, __builtin_ctzll(borderline)));
    }
  }

 private:
  using Range = CountBelow::Range;
  // Comparing a row with this many thresholds costs about as much as a search for each column.
  static constexpr int kMostWalked = 256;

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

  // These two count the `columns` of a row, all of which may be below its first threshold. They
  // return those that are borderline instead.
  static HYPERBOLIC_INLINE uint64_t count_by_walking(const Row& row, uint64_t columns, Range range,
                                                     const Band<T>* bands, int64_t* counts) {
    uint64_t borderline = 0;
    for (int64_t k = range.begin; columns; ++k) {
      const uint64_t sure = columns & row.columns_below(bands[k].low);
      borderline |= columns & ~sure;
      columns = k + 1 < range.end ? sure & row.columns_below(bands[k + 1].high) : 0;
      counts[k] += __builtin_popcountll(sure & ~columns);
    }
    return borderline;
  }

  static uint64_t count_by_searching(const T* t, uint64_t columns, Range range,
                                     const Band<T>* bands, int64_t* counts) {
    uint64_t borderline = 0;
    for (; columns; columns &= columns - 1) {
      const int j = __builtin_ctzll(columns);
      const int64_t k = CountBelow::lowest_above({range.begin + 1, range.end},
                                                 [&](int64_t at) { return t[j] < bands[at].high; });
      const bool is_sure = t[j] < bands[k].low;
      counts[k] += is_sure;
      borderline |= uint64_t{!is_sure} << j;
    }
    return borderline;
  }

  __attribute__((noinline)) void count_exact(Range range, double root_t) const {
    const double* const roots = below_.roots_of(segment_);
    const int64_t k =
        CountBelow::lowest_above(range, [&](int64_t at) { return root_t < roots[at]; });
    if (k >= range.begin) ++counts_[k];
  }

  const CountBelow& below_;
  Memory& memory_;
  int64_t segment_ = 0, first_row_ = 0;
  int64_t* counts_ = nullptr;
};

}  // namespace

HYPERBOLIC_CPU_PAIR_OP(Ranks, "ranks");

}  // namespace hyperbolic
