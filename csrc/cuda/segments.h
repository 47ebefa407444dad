// Which rows a block owns. Lengths and tree indices live on the device, where the host cannot check
// them without waiting: each is clamped, and one that was out of range makes the results NaN.
#pragma once

#include "cuda/memory.h"

namespace hyperbolic::cuda {

constexpr int kRows = 32, kColumns = 64;  // of a tile of pairs

// Each run of kRows rows has a slot. A tree's first slot depends only on its own offset, so the
// grid needs no sum over the sentences; the price is at most one idle slot each.
HYPERBOLIC_INLINE int64_t slot_count(const PairProblem& p) {
  if (p.task == PairTask::kTreeLoss) return p.x.size[1] / kRows + p.segments;
  return divide_up(p.x.size[1], kRows) * p.segments;
}

__device__ __forceinline__ int64_t first_slot(const PairProblem& p, int64_t segment) {
  if (p.task != PairTask::kTreeLoss) return divide_up(p.x.size[1], kRows) * segment;
  return clamp(p.offsets[segment], 0, p.x.size[1]) / kRows + segment;
}

struct Segment {
  int64_t index, start = 0;  // `start` is a tree's first position
  int64_t rows, columns;
  int64_t first_row;  // of this slot
  bool is_sound = true;

  __device__ __forceinline__ Segment(const PairProblem& p, int64_t slot) {
    const int64_t size = p.x.size[1];
    if (p.task == PairTask::kTreeLoss) {
      index = 0;
      for (int64_t last = p.segments - 1; index < last;) {
        const int64_t middle = (index + last + 1) / 2;
        if (first_slot(p, middle) <= slot)
          index = middle;
        else
          last = middle - 1;
      }
      start = clamp(p.offsets[index], 0, size);
      rows = clamp(p.offsets[index + 1], start, size) - start;
      is_sound = start == p.offsets[index] && start + rows == p.offsets[index + 1];
    } else {
      index = slot / divide_up(size, kRows);
      rows = p.lengths ? clamp(p.lengths[index], 0, size) : size;
      is_sound = !p.lengths || rows == p.lengths[index];
    }
    columns = p.is_symmetric() ? rows : p.y.size[1];
    first_row = clamp(slot - first_slot(p, index), 0, size) * kRows;
  }

  template <class T>
  __device__ __forceinline__ T* point(const PairProblem& p, const Array& array, int64_t i) const {
    if (p.task != PairTask::kTreeLoss) return array.at<T>(index, i);
    return array.at<T>(0, clamp(p.order[start + i], start, start + rows - 1));
  }

  __device__ __forceinline__ bool has_point(const PairProblem& p, int64_t i) const {
    return p.task != PairTask::kTreeLoss ||
           (p.order[start + i] >= start && p.order[start + i] < start + rows);
  }
};

}  // namespace hyperbolic::cuda
