// The three kernels of every pairwise op in CUDA. glossary.h defines the symbols, and pair_op.h the
// choices that an op makes.
//
//   prepare_kernel   has the geometry compute each point's p and a (points.h).
//   pair_kernel      sweeps over the pairs (sweep.h).
//   finish_kernel    takes the gradients back to x (points.h), and adds up the losses (sums.h).
//
// Each segment's rows are cut into slots, and a block takes one slot. In `pair_kernel`, a block
// takes one split of a slot's columns. For short segments, that kernel does all three steps in one
// launch.
#pragma once

#include <algorithm>

#include "cuda/sums.h"
#include "cuda/sweep.h"

namespace hyperbolic::cuda {

// A reduction that moves data specialises this for its struct of arguments.
template <class Reduction, class T, class Shape>
struct Reducer : FormulaReducer<Reduction> {
  using FormulaReducer<Reduction>::FormulaReducer;
};

// All the types for which a kernel is compiled. The kernels call this their `Config`.
template <class T, class GeometryType, class OpType, class ShapeType = ManyRows>
struct Choices {
  using Number = T;
  using Geometry = GeometryType;
  using Op = OpType;
  using Shape = ShapeType;
  using Reduction = typename Op::Reduction;
  using Reader = TargetReader<typename Op::Target, T>;
  using Reducer = cuda::Reducer<Reduction, T, Shape>;

  template <class OtherShape>
  using WithShape = Choices<T, Geometry, Op, OtherShape>;
};

template <class Config>
using WorkspaceOf = Workspace<typename Config::Number, typename Config::Geometry>;

// Finds the segment that a slot belongs to, and the slot's first row within it.
template <class Op>
struct Slot {
  typename Op::Layout::Segment segment;
  int64_t first;

  HYPERBOLIC_DEVICE Slot(const Op& p, int64_t slot, int slot_rows)
      : segment(p.segment(p.layout.segment_of(p, slot, slot_rows))),
        first(clamp(slot - p.layout.first_slot(p, segment.index, slot_rows), 0, p.x.size[1]) *
              slot_rows) {}
};

// Takes the step after the pairs for one slot. `sums` is this thread's part of the sweep's sums.
template <class Config, class Op>
HYPERBOLIC_DEVICE void finish_slot(const Op& p, const WorkspaceOf<Config>& work,
                                   const Slot<Op>& slot, Sums sums) {
  const auto& segment = slot.segment;
  const int64_t i = slot.first + threadIdx.x / kLanesPerPoint;
  const bool is_valid = segment.is_valid && (i >= segment.count || segment.has_point(i));
  const double scale = !is_valid           ? NAN
                       : segment.count > 0 ? p.reduction.scale(segment.count) * Op::Target::kOrders
                                           : 0;
  const double of_points = work.grad_p ? write_gradients(p, work, segment, slot.first, scale) : 0;
  // The sums are halved because each pair is met from both of its points: in the two triangles of a
  // symmetric problem, or in the sweeps of the two sides.
  if (work.of_slots) {
    finish_sums(p, work, {scale * (0.5 * sums.loss), scale * (0.5 * sums.grad_c + of_points)});
  }
}

// The first blocks take the slots of x, and the rest take those of y.
template <class T, class Geometry, class Op>
__global__ __launch_bounds__(kThreads) void prepare_kernel(
    const __grid_constant__ Op p, const __grid_constant__ Workspace<T, Geometry> work) {
  const int in_y = blockIdx.x - p.layout.slot_count(p, kSlotRows);
  if (in_y < 0) {
    const Slot<Op> slot(p, blockIdx.x, kSlotRows);
    const Geometry geometry(p.space, p.space.c(slot.segment.index));
    prepare_points(geometry, slot.segment, p.x, slot.first, slot.segment.count, work.x);
  } else {
    const int slots = divide_up(p.y.size[1], kSlotRows), index = in_y / slots;
    const Geometry geometry(p.space, p.space.c(index));
    const int64_t first = int64_t{in_y % slots} * kSlotRows;
    prepare_points(geometry, p.segment(index), p.y, first, p.y.size[1], work.y);
  }
}

// Asking for more blocks than the shared memory has room for would give up registers for nothing.
template <class Config>
constexpr int kBlocksOf =
    std::min<int>(Config::Reduction::kHasGradient ? kBlocksWithGradient : kBlocksWithoutGradient,
                  kSharedBytes / sizeof(typename Sweep<Config>::Memory));

template <class Config>
__global__ __launch_bounds__(kThreads, kBlocksOf<Config>) void pair_kernel(
    const __grid_constant__ typename Config::Op p,
    const __grid_constant__ WorkspaceOf<Config> work) {
  using Op = typename Config::Op;
  using Shape = typename Config::Shape;
  __shared__ typename Sweep<Config>::Memory memory;
  const Slot<Op> slot(p, blockIdx.x / work.splits, Shape::kRows);
  const auto& segment = slot.segment;
  const Rows rows{segment.index,
                  segment.first_position(p.x),
                  slot.first,
                  int(clamp(segment.count - slot.first, 0, Shape::kRows)),
                  p.column_count(segment.count),
                  int(blockIdx.x % work.splits)};
  const double c = p.space.c(segment.index);
  if (work.is_fused && rows.count > 0) {
    // The blocks of a segment cannot wait for each other. So each prepares all of the columns, and
    // they all write the same values.
    const typename Config::Geometry geometry(p.space, c);
    if (!p.is_symmetric())
      prepare_points(geometry, segment, p.x, rows.first, rows.first + rows.count, work.x);
#pragma unroll 1
    for (int64_t first = 0; first < rows.columns; first += kSlotRows) {
      prepare_points(geometry, segment, p.columns(), first, rows.columns, work.y);
    }
    __syncthreads();
  }
  Sums sums = Sweep<Config>(p, work, segment, rows, c, memory).run();
  if constexpr (Config::Reduction::kHasGradient) {
    sums = sum_block(sums);  // Its barrier also makes the gradients visible to the whole block.
    if (work.is_fused) {
      // The slot is found again, since keeping it through the sweep would spill on sm_100.
      const Slot<Op> again(p, blockIdx.x / work.splits, Shape::kRows);
      finish_slot<Config>(p, work, again, threadIdx.x == 0 ? sums : Sums{0, 0});
    } else if (threadIdx.x == 0) {
      work.of_blocks[blockIdx.x] = sums;
    }
  }
}

template <class Config>
__global__ __launch_bounds__(kThreads, kBlocksOfFinish) void finish_kernel(
    const __grid_constant__ typename Config::Op p,
    const __grid_constant__ WorkspaceOf<Config> work) {
  const Sums* of_splits = work.of_blocks + int64_t{blockIdx.x} * work.splits;
  const Sums sums = int(threadIdx.x) < work.splits ? of_splits[threadIdx.x] : Sums{0, 0};
  finish_slot<Config>(p, work, Slot<typename Config::Op>(p, blockIdx.x, kSlotRows), sums);
}

}  // namespace hyperbolic::cuda
