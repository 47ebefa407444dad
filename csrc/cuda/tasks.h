// What becomes of a pair's value. In a symmetric problem a visit stands for both orders of its
// pair.
#pragma once

#include "cuda/segments.h"
#include "formulas/pairs.h"

namespace hyperbolic::cuda {

template <class Real>
__device__ __forceinline__ Real read_pair(const Array& pairs, int64_t segment, int64_t i,
                                          int64_t j) {
  if (pairs.dtype == Dtype::kFloat32) return *pairs.at<float>(segment, i, j);
  return with_type(pairs.dtype,
                   [&](auto zero) { return Real(*pairs.at<decltype(zero)>(segment, i, j)); });
}

// `path` is the pair's target if the task is a tree's.
template <PairTask kTask, class T, class Real>
__device__ __forceinline__ Term<Real> visit(const PairProblem& p, int64_t segment, int64_t i,
                                            int64_t j, Real value, Real path) {
  if constexpr (kTask == PairTask::kDistances) {
    *p.pairs.at<T>(segment, i, j) = value;
    return {0, 0};
  } else if constexpr (kTask == PairTask::kNearest) {
    return {0, value};  // which waits among the weights for the row's thread
  } else if constexpr (kTask == PairTask::kDistanceGradient) {
    const Real weight = *p.pairs.at<T>(segment, i, j);
    return {0, p.is_symmetric() ? weight + *p.pairs.at<T>(segment, j, i) : weight};
  } else if constexpr (kTask == PairTask::kTargetLoss) {
    return optional_penalty(value, read_pair<Real>(p.pairs, segment, i, j), p.l2) +
           optional_penalty(value, read_pair<Real>(p.pairs, segment, j, i), p.l2);
  } else {
    const Term<Real> term = penalty(value, path, p.l2);
    return term + term;
  }
}

// One row's path lengths. It walks away from its own word in both directions with the least depth
// so far, so its tiles must come in the order: its own, those after it, those before it backward.
template <class T>
class PathWalk {
 public:
  __device__ __forceinline__ PathWalk(int64_t word, T depth)
      : word_(word), depth_(depth), lowest_before_(depth) {}

  // Writes each of `count` columns' paths `stride` apart.
  __device__ __forceinline__ void cross(const T* depths, int64_t first, int count, T* paths,
                                        int stride) {
    const int own = clamp(word_ - first, -1, kColumns);
    for (int j = own + 1; j < count; ++j) {
      lowest_after_ = smaller(lowest_after_, depths[j]);
      paths[j * stride] = path_length(depth_, depths[j], lowest_after_);
    }
    if (own >= 0 && own < count) paths[own * stride] = 0;
    for (int j = smaller(own, count) - 1; j >= 0; --j) {
      paths[j * stride] = path_length(depth_, depths[j], lowest_before_);
      lowest_before_ = smaller(lowest_before_, depths[j]);
    }
  }

 private:
  const int64_t word_;
  const T depth_;
  T lowest_before_, lowest_after_ = INFINITY;
};

}  // namespace hyperbolic::cuda
