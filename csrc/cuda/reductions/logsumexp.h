// Keeps the tallies of a block's rows. Each thread has some of one row's columns in every tile, and
// the row's threads join their tallies at the end.
#pragma once

#include <float.h>

#include "cuda/tiles.h"
#include "formulas/softmax.h"
#include "reductions/reduction.h"

namespace hyperbolic::cuda {

template <class T, class Shape>
class Logsumexp : public Reduction {
  static constexpr int kLanes = kThreads / Shape::kRows, kEach = Shape::kColumns / kLanes;
  static constexpr T kNoLeast = kIsSingle<T> ? FLT_MAX : DBL_MAX;

 public:
  struct Memory {
    // Infinity for a pair that is left out. The spare columns put a warp's rows in different banks.
    T values[Shape::kRows][Shape::kColumns + (Shape::kRows > 1 ? kLanes : 0)];
    T least[kThreads];  // In a register through the sweep, it would spill on sm_120.
    Tally<T> tallies[kThreads];
  };

  __device__ __forceinline__ Logsumexp(const PairProblem& p, Memory& memory)
      : p_(p), memory_(memory), rate_(halving_rate<T>(p.temperature())) {
    memory_.least[threadIdx.x] = kNoLeast;
  }

  __device__ __forceinline__ Term<T> add(const FastVisit<T>& visit, bool is_kept) const {
    memory_.values[visit.i][visit.j] = is_kept && visit.is_fast ? visit.value : T(INFINITY);
    return {};
  }

  __device__ __forceinline__ Term<double> add(const ExactVisit& visit, bool is_kept) const {
    if (is_kept) memory_.values[visit.i][visit.j] = T(visit.value);
    return {};
  }

  __device__ __forceinline__ void merge(const Tile&) {
    const T* row = memory_.values[threadIdx.x / kLanes] + threadIdx.x % kLanes;
    const T earlier = memory_.least[threadIdx.x];
    T least = earlier;
#pragma unroll
    for (int n = 0; n < kEach; ++n) least = smaller(row[n * kLanes], least);
    memory_.least[threadIdx.x] = least;
    const SoftmaxTerm<T> fall(earlier - least, rate_);
    Tally<T> added{0, 0};
#pragma unroll
    for (int n = 0; n < kEach; ++n) added.add(SoftmaxTerm<T>(row[n * kLanes] - least, rate_));
    const Tally<T> before =
        Tally<T>{sum_.total, moment_.total}.rescaled(fall.weight, fall.halvings);
    sum_ = {before.sum, sum_.excess * fall.weight};
    moment_ = {before.moment, moment_.excess * fall.weight};
    sum_.add(added.sum);
    moment_.add(added.moment);
  }

  __device__ __forceinline__ void finish(const Rows& rows) const {
    memory_.tallies[threadIdx.x] = {sum_.total, moment_.total};
    __syncthreads();
    if (int(threadIdx.x) >= rows.count) return;
    const int first = threadIdx.x * kLanes;
    T least = kNoLeast;
    for (int lane = first; lane < first + kLanes; ++lane)
      least = smaller(memory_.least[lane], least);
    double sum = 0, moment = 0;
#pragma unroll 1
    for (int lane = first; lane < first + kLanes; ++lane) {
      const SoftmaxTerm<T> fall(memory_.least[lane] - least, rate_);
      const Tally<T> part = memory_.tallies[lane].rescaled(fall.weight, fall.halvings);
      sum += part.sum, moment += part.moment;
    }
    const StoredTallies to = p_.of_x.tallies_at(rows.segment, rows.share, rows.first + threadIdx.x);
    *to.least = least, *to.sum = sum, *to.moment = moment;
  }

 private:
  const PairProblem& p_;
  Memory& memory_;
  const T rate_;
  CompensatedSum<T> sum_, moment_;
};

}  // namespace hyperbolic::cuda
