// Writes every pair's value.
#pragma once

#include "cuda/tiles.h"
#include "reductions/reduction.h"

namespace hyperbolic::cuda {

template <class T, class Shape>
class Write : public Reduction {
 public:
  __device__ __forceinline__ Write(const PairProblem& p, Memory&) : out_(p.out) {}

  __device__ __forceinline__ void start(const Rows& rows) {
    first_row_ = out_.at<T>(rows.segment, rows.first);
  }
  __device__ __forceinline__ void enter(const Tile& tile) {
    corner_ = first_row_ + tile.first_column;
  }

  __device__ __forceinline__ Term<T> add(const FastVisit<T>& visit, Nothing) const {
    if (visit.is_fast) corner_[visit.i * out_.stride[1] + visit.j] = visit.value;
    return {};
  }

  __device__ __forceinline__ Term<double> add(const ExactVisit& visit, Nothing) const {
    corner_[visit.i * out_.stride[1] + visit.j] = T(visit.value);
    return {};
  }

 private:
  const Array& out_;
  T *first_row_, *corner_;
};

}  // namespace hyperbolic::cuda
