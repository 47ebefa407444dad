// The count behind `ranks` in CUDA. ops/ranks.h has its arguments and defines a band, and
// cuda/sweep.h has the kernel that calls this reducer.
//
// The threads store a tile's t in shared memory. If a row has few thresholds, its threads divide
// those among them, and count the columns between each and the next. If it has many, they divide
// the columns, and find each one's threshold by binary search. The counts are integers, so the
// order of the atomic additions does not matter.
#include "cuda/launch_pairs.h"
#include "cuda/targets/kept.h"
#include "ops/ranks.h"

namespace hyperbolic::cuda {

template <class T, class Shape>
class Reducer<CountBelow, T, Shape> : public ReducerBase {
  static constexpr int kLanes = kThreads / Shape::kRows;
  static constexpr int kMostWalked = 32;  // thresholds of a row

 public:
  struct Memory {
    // This is infinite for a pair that is left out, or exact. The spare column avoids bank
    // conflicts.
    T t[Shape::kRows][Shape::kColumns + 1];
    CountBelow::Range ranges[Shape::kRows];
    const Band<T>* bands;
    const double* roots;
    unsigned long long* counts;
  };

  HYPERBOLIC_DEVICE Reducer(const PairProblem&, const CountBelow& below, Memory& memory)
      : below_(below), memory_(memory) {}

  HYPERBOLIC_DEVICE void start(const Rows& rows) const {
    const int i = threadIdx.x;
    if (i < Shape::kRows)
      memory_.ranges[i] = i < rows.count ? below_.of_row(rows.first + i) : CountBelow::Range{};
    if (i > 0) return;
    memory_.bands = below_.bands_of<T>(rows.segment);
    memory_.roots = below_.roots_of(rows.segment);
    memory_.counts = below_.counts.at<unsigned long long>(rows.segment, rows.split);
  }

  HYPERBOLIC_DEVICE bool is_borderline(int i, T t) const {
    const CountBelow::Range range = memory_.ranges[i];
    const Band<T>* const bands = memory_.bands;
    const int64_t k =
        CountBelow::lowest_above(range, [&](int64_t at) { return t < bands[at].high; });
    return k >= range.begin && t >= bands[k].low;
  }

  HYPERBOLIC_DEVICE Term<T> add(const FastVisit<T>& visit, bool is_kept) const {
    memory_.t[visit.i][visit.j] = is_kept && visit.is_fast ? visit.t : T(INFINITY);
    return {};
  }

  HYPERBOLIC_DEVICE Term<double> add(const ExactVisit& visit, bool is_kept) const {
    if (is_kept)
      count_one(memory_.ranges[visit.i],
                [&](int64_t k) { return visit.root_t < memory_.roots[k]; });
    return {};
  }

  HYPERBOLIC_DEVICE void merge(const Tile&) const {
    const int i = threadIdx.x / kLanes;
    const CountBelow::Range range = memory_.ranges[i];
    const Band<T>* const bands = memory_.bands;
    if (range.end - range.begin > kMostWalked) {
#pragma unroll 1
      for (int j = threadIdx.x % kLanes; j < Shape::kColumns; j += kLanes)
        count_one(range, [&](int64_t k) { return memory_.t[i][j] < bands[k].low; });
      return;
    }
#pragma unroll 1
    for (int64_t k = range.begin + threadIdx.x % kLanes; k < range.end; k += kLanes) {
      const T low = bands[k].low, next = k + 1 < range.end ? bands[k + 1].low : 0;
      unsigned below = 0, below_next = 0;
#pragma unroll 16
      for (int j = 0; j < Shape::kColumns; ++j)
        below += memory_.t[i][j] < low, below_next += memory_.t[i][j] < next;
      if (below > below_next)
        atomicAdd(memory_.counts + k, static_cast<unsigned long long>(below - below_next));
      if (below_next == 0) break;
    }
  }

 private:
  // Counts a pair for the lowest threshold k for which `is_below(k)` holds.
  template <class IsBelow>
  HYPERBOLIC_DEVICE void count_one(CountBelow::Range range, IsBelow is_below) const {
    const int64_t k = CountBelow::lowest_above(range, is_below);
    if (k >= range.begin) atomicAdd(memory_.counts + k, 1ull);
  }

  const CountBelow& below_;
  Memory& memory_;
};

HYPERBOLIC_CUDA_PAIR_OP(Ranks, "ranks");

}  // namespace hyperbolic::cuda
