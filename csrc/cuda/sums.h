// Adds the blocks' sums in a fixed order within the same launch: the block that ends last does it.
#pragma once

#include "cuda/segments.h"

namespace hyperbolic::cuda {

struct Sums {
  double loss, grad_c;
};

struct Workspace {
  int splits;          // blocks per slot, each with a share of the columns
  Sums* sums;          // one per block, or null if no sum is wanted
  unsigned* finished;  // blocks so far; starts at 0
};

// Thread 0 gets the result.
__device__ __forceinline__ Sums sum_block(Sums own, Sums* per_warp) {
  own = {sum_lanes(own.loss), sum_lanes(own.grad_c)};
  __syncthreads();
  if (threadIdx.x % kWarp == 0) per_warp[threadIdx.x / kWarp] = own;
  __syncthreads();
  for (int warp = 1; threadIdx.x == 0 && warp < kThreads / kWarp; ++warp) {
    own = {own.loss + per_warp[warp].loss, own.grad_c + per_warp[warp].grad_c};
  }
  return own;
}

template <class T>
__device__ __forceinline__ void finish_sums(const PairProblem& p, const Workspace& work, Sums own) {
  __shared__ Sums per_warp[kThreads / kWarp];
  __shared__ bool is_last;
  own = sum_block(own, per_warp);
  if (threadIdx.x == 0) {
    work.sums[blockIdx.x] = own;
    __threadfence();
    is_last = atomicAdd(work.finished, 1u) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (!is_last) return;

  const volatile Sums* sums = work.sums;  // volatile: this block's cache has not seen the others
  Sums total{0, 0};
  for (int64_t segment = threadIdx.x; segment < p.segments; segment += kThreads) {
    double loss = 0, grad_c = 0;
    const int64_t end = smaller<int64_t>(first_slot(p, segment + 1) * work.splits, gridDim.x);
    for (int64_t block = first_slot(p, segment) * work.splits; block < end; ++block) {
      loss += sums[block].loss;
      grad_c += sums[block].grad_c;
    }
    if (p.grad_c) p.grad_c[segment] = grad_c;
    if (p.loss.given && !p.divisor) *p.loss.at<T>(0, 0, segment) = loss;
    total.loss += loss;
  }
  total = sum_block(total, per_warp);
  if (p.loss.given && p.divisor && threadIdx.x == 0) *p.loss.at<T>(0, 0) = total.loss;
}

// out = the sum of `count` contiguous copies of it, in their order.
template <class T>
__global__ __launch_bounds__(kThreads) void sum_copies_kernel(const T* copies, int count,
                                                              Array out) {
  const int64_t width = out.size[2], size = out.size[0] * out.size[1] * width;
  const int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (at >= size) return;
  double sum = 0;
  for (int copy = 0; copy < count; ++copy) sum += copies[copy * size + at];
  *out.at<T>(at / width / out.size[1], at / width % out.size[1], at % width) = sum;
}

}  // namespace hyperbolic::cuda
