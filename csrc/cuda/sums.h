// Adds the slots' sums in a fixed order within the same launch: the block that ends last does it.
#pragma once

#include "cuda/points.h"

namespace hyperbolic::cuda {

// Thread 0 gets the result.
__device__ __forceinline__ Sums sum_block(Sums own) {
  __shared__ Sums per_warp[kThreads / kWarp];
  own = {sum_lanes(own.loss), sum_lanes(own.grad_c)};
  __syncthreads();
  if (threadIdx.x % kWarp == 0) per_warp[threadIdx.x / kWarp] = own;
  __syncthreads();
  for (int warp = 1; threadIdx.x == 0 && warp < kThreads / kWarp; ++warp) {
    own = {own.loss + per_warp[warp].loss, own.grad_c + per_warp[warp].grad_c};
  }
  return own;
}

// For a grid with one block to each slot.
template <class Layout, class T>
__device__ __forceinline__ void finish_sums(const PairProblem& p, const Workspace<T>& work,
                                            Sums own) {
  __shared__ bool is_last;
  own = sum_block(own);
  if (threadIdx.x == 0) {
    work.of_slots[blockIdx.x] = own;
    __threadfence();
    is_last = atomicAdd(work.finished, 1u) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (!is_last) return;

  const volatile Sums* sums =
      work.of_slots;  // volatile: this block's cache has not seen the others
  Sums total{0, 0};
#pragma unroll 1
  for (int64_t segment = threadIdx.x; segment < p.segments; segment += kThreads) {
    double loss = Layout(p, segment).is_sound ? 0 : NAN, grad_c = loss;
    const int64_t end = smaller<int64_t>(Layout::first_slot(p, segment + 1, kRun), gridDim.x);
    for (int64_t slot = Layout::first_slot(p, segment, kRun); slot < end; ++slot) {
      loss += sums[slot].loss;
      grad_c += sums[slot].grad_c;
    }
    if (p.grad_c) p.grad_c[segment] = work.adds_grad_c ? p.grad_c[segment] + grad_c : grad_c;
    if (p.loss.given && !p.divisor) *p.loss.at<T>(0, 0, segment) = loss;
    total.loss += loss;
  }
  total = sum_block(total);
  if (p.loss.given && p.divisor && threadIdx.x == 0) *p.loss.at<T>(0, 0) = total.loss;
}

}  // namespace hyperbolic::cuda
