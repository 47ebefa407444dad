// The backward pass of `Logsumexp`: a pair's weight is its share of its row, and of its column.
#pragma once

#include "cuda/tiles.h"
#include "formulas/softmax.h"
#include "reductions/reduction.h"

namespace hyperbolic::cuda {

template <class T, class Shape>
class Softmax : public Reduction {
  struct alignas(2 * sizeof(T)) Share {
    T least, weight;
  };

 public:
  static constexpr bool kHasGradient = true, kLeavesOut = true;

  struct Memory {
    Share rows[Shape::kRows], columns[Shape::kColumns];
  };

  __device__ __forceinline__ Softmax(const PairProblem& p, Memory& memory)
      : p_(p), memory_(memory), rate_(halving_rate<T>(p.temperature())) {}

  __device__ __forceinline__ void start(const Rows& rows) {
    segment_ = rows.segment;
    if (threadIdx.x < Shape::kRows)
      memory_.rows[threadIdx.x] = own_share(p_.of_x.weights, rows.first, rows.count);
  }

  __device__ __forceinline__ void enter(const Tile& tile) const {
    if (threadIdx.x < Shape::kColumns)
      memory_.columns[threadIdx.x] = own_share(p_.of_y.weights, tile.first_column, tile.columns);
  }

  __device__ __forceinline__ Term<T> add(const FastVisit<T>& visit, bool is_kept) const {
    return {0, weight_of(visit.i, visit.j, is_kept ? visit.value : T(INFINITY))};
  }

  // Its value is rounded as it was in the forward pass.
  __device__ __forceinline__ Term<double> add(const ExactVisit& visit, bool is_kept) const {
    return {0, is_kept ? weight_of(visit.i, visit.j, T(visit.value)) : 0};
  }

 private:
  __device__ __forceinline__ Share own_share(const Array& weights, int64_t first, int count) const {
    if (!weights.given || int(threadIdx.x) >= count) return {0, 0};
    const int64_t point = first + threadIdx.x;
    return {*weights.at<T>(segment_, 0, point), *weights.at<T>(segment_, 1, point)};
  }

  __device__ __forceinline__ T weight_of(int i, int j, T value) const {
    const Share row = memory_.rows[i], column = memory_.columns[j];
    return softmax_weight(value, row.least, row.weight, rate_) +
           softmax_weight(value, column.least, column.weight, rate_);
  }

  const PairProblem& p_;
  Memory& memory_;
  const T rate_;
  int64_t segment_;
};

}  // namespace hyperbolic::cuda
