// The count behind `ranks` in CUDA. ops/ranks.h has its arguments and defines a band, and
// cuda/sweep.h has the kernel that calls this reducer.
//
// The threads store a tile's t in shared memory. The threads of each row then divide its thresholds
// among them, and count the columns below each. The counts are integers, so the order of the atomic
// additions does not matter.
#include "cuda/launch_pairs.h"
#include "cuda/targets/kept.h"
#include "ops/ranks.h"

namespace hyperbolic::cuda {

template <class T, class Shape>
class Reducer<CountBelow, T, Shape> : public ReducerBase {
  static constexpr int kLanes = kThreads / Shape::kRows;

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
#pragma unroll 1
    for (int64_t k = range.begin; k < range.end && t < memory_.bands[k].high; ++k) {
      if (t >= memory_.bands[k].low) return true;
    }
    return false;
  }

  HYPERBOLIC_DEVICE Term<T> add(const FastVisit<T>& visit, bool is_kept) const {
    memory_.t[visit.i][visit.j] = is_kept && visit.is_fast ? visit.t : T(INFINITY);
    return {};
  }

  HYPERBOLIC_DEVICE Term<double> add(const ExactVisit& visit, bool is_kept) const {
    const CountBelow::Range range = memory_.ranges[visit.i];
#pragma unroll 1
    for (int64_t k = range.begin; is_kept && k < range.end && visit.root_t < memory_.roots[k];
         ++k) {
      atomicAdd(memory_.counts + k, 1ull);
    }
    return {};
  }

  HYPERBOLIC_DEVICE void merge(const Tile&) const {
    const int i = threadIdx.x / kLanes;
    const CountBelow::Range range = memory_.ranges[i];
#pragma unroll 1
    for (int64_t k = range.begin + threadIdx.x % kLanes; k < range.end; k += kLanes) {
      const T low = memory_.bands[k].low;
      unsigned count = 0;
#pragma unroll 16
      for (int j = 0; j < Shape::kColumns; ++j) count += memory_.t[i][j] < low;
      if (count == 0) break;
      atomicAdd(memory_.counts + k, static_cast<unsigned long long>(count));
    }
  }

 private:
  const CountBelow& below_;
  Memory& memory_;
};

HYPERBOLIC_CUDA_PAIR_OP(Ranks, "ranks");

}  // namespace hyperbolic::cuda
