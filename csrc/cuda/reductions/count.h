// Counts the pairs below each of their row's bars. A row's threads share its bars out. The counts
// are integers, so the order of their additions does not matter.
#pragma once

#include "cuda/tiles.h"
#include "reductions/reduction.h"

namespace hyperbolic::cuda {

template <class T, class Shape>
class Count : public Reduction {
  static constexpr int kLanes = kThreads / Shape::kRows;

 public:
  static constexpr bool kDoubts = true;
  struct Memory {
    // Infinity for a pair that is left out, or exact. The spare column spreads rows over the banks.
    T t[Shape::kRows][Shape::kColumns + 1];
    Bars::Run runs[Shape::kRows];
    const Band<T>* bands;
    const double* roots;
    unsigned long long* counts;
  };

  __device__ __forceinline__ Count(const PairProblem& p, Memory& memory)
      : bars_(p.bars), memory_(memory) {}

  __device__ __forceinline__ void start(const Rows& rows) const {
    const int i = threadIdx.x;
    if (i < Shape::kRows)
      memory_.runs[i] = i < rows.count ? bars_.of_row(rows.first + i) : Bars::Run{};
    if (i > 0) return;
    memory_.bands = bars_.bands_of<T>(rows.segment);
    memory_.roots = bars_.roots.at<double>(0, rows.segment);
    memory_.counts = bars_.counts.at<unsigned long long>(rows.segment, rows.share);
  }

  __device__ __forceinline__ bool doubts(int i, T t) const {
    const Bars::Run run = memory_.runs[i];
#pragma unroll 1
    for (int64_t k = run.begin; k < run.end && t < memory_.bands[k].high; ++k) {
      if (t >= memory_.bands[k].low) return true;
    }
    return false;
  }

  __device__ __forceinline__ Term<T> add(const FastVisit<T>& visit, bool is_kept) const {
    memory_.t[visit.i][visit.j] = is_kept && visit.is_fast ? visit.t : T(INFINITY);
    return {};
  }

  __device__ __forceinline__ Term<double> add(const ExactVisit& visit, bool is_kept) const {
    const Bars::Run run = memory_.runs[visit.i];
#pragma unroll 1
    for (int64_t k = run.begin; is_kept && k < run.end && visit.root_t < memory_.roots[k]; ++k) {
      atomicAdd(memory_.counts + k, 1ull);
    }
    return {};
  }

  __device__ __forceinline__ void merge(const Tile&) const {
    const int i = threadIdx.x / kLanes;
    const Bars::Run run = memory_.runs[i];
#pragma unroll 1
    for (int64_t k = run.begin + threadIdx.x % kLanes; k < run.end; k += kLanes) {
      const T low = memory_.bands[k].low;
      unsigned count = 0;
#pragma unroll 16
      for (int j = 0; j < Shape::kColumns; ++j) count += memory_.t[i][j] < low;
      if (count == 0) break;
      atomicAdd(memory_.counts + k, static_cast<unsigned long long>(count));
    }
  }

 private:
  const Bars& bars_;
  Memory& memory_;
};

}  // namespace hyperbolic::cuda
