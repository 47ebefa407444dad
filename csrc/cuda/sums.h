// Adds up each segment's loss and gradient of c from the sums of its slots.
//
// Each block stores the sums of its slot, and the block that finishes last adds them all in a fixed
// order. So the result has the same bits on every run, and needs no further launch.
#pragma once

#include "cuda/points.h"

namespace hyperbolic::cuda {

// Returns the sums over the block's threads. Only thread 0 gets the complete result.
HYPERBOLIC_DEVICE Sums sum_block(Sums sums) {
  __shared__ Sums per_warp[kThreads / kWarp];
  sums = {sum_lanes(sums.loss), sum_lanes(sums.grad_c)};
  __syncthreads();
  if (threadIdx.x % kWarp == 0) per_warp[threadIdx.x / kWarp] = sums;
  __syncthreads();
  for (int warp = 1; threadIdx.x == 0 && warp < kThreads / kWarp; ++warp) {
    sums = {sums.loss + per_warp[warp].loss, sums.grad_c + per_warp[warp].grad_c};
  }
  return sums;
}

// Every thread passes its part of the slot's sums. The grid must have one block for each slot.
template <class Op, class T, class Geometry>
HYPERBOLIC_DEVICE void finish_sums(const Op& p, const Workspace<T, Geometry>& work, Sums sums) {
  __shared__ bool is_last;
  sums = sum_block(sums);
  if (threadIdx.x == 0) {
    work.of_slots[blockIdx.x] = sums;
    __threadfence();
    is_last = atomicAdd(work.finished, 1u) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (!is_last) return;

  // This is volatile because this block's cache has not seen what the other blocks wrote.
  const volatile Sums* of_slots = work.of_slots;
  Sums total{0, 0};
#pragma unroll 1
  for (int64_t segment = threadIdx.x; segment < p.segments; segment += kThreads) {
    double loss = p.segment(segment).is_valid ? 0 : NAN, grad_c = loss;
    const int64_t end = smaller<int64_t>(p.layout.first_slot(p, segment + 1, kSlotRows), gridDim.x);
    for (int64_t slot = p.layout.first_slot(p, segment, kSlotRows); slot < end; ++slot) {
      loss += of_slots[slot].loss;
      grad_c += of_slots[slot].grad_c;
    }
    if (p.grad_c) p.grad_c[segment] = work.adds_grad_c ? p.grad_c[segment] + grad_c : grad_c;
    if constexpr (Op::Reduction::kHasLoss) {
      if (!p.reduction.divisor) *p.reduction.loss.template at<T>(0, 0, segment) = loss;
    }
    total.loss += loss;
  }
  if constexpr (Op::Reduction::kHasLoss) {
    total = sum_block(total);
    if (p.reduction.divisor && threadIdx.x == 0)
      *p.reduction.loss.template at<T>(0, 0) = total.loss;
  }
}

}  // namespace hyperbolic::cuda
