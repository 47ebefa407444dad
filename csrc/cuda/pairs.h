// The kernels of a pairwise op: one step for each point, the sweep over the pairs, and another step
// for each point. For short segments the middle kernel takes all three, in one launch.
#pragma once

#include "cuda/sums.h"
#include "cuda/sweep.h"

namespace hyperbolic::cuda {

template <class T, class GeometryType, class LayoutType, class TargetType,
          template <class, class> class ReductionOf, class ShapeType = ManyRows>
struct Choices {
  using Number = T;
  using Geometry = GeometryType;
  using Layout = LayoutType;
  using Target = TargetType;
  using Shape = ShapeType;
  using Reduction = ReductionOf<T, Shape>;

  template <class OtherShape>
  using In = Choices<T, Geometry, Layout, Target, ReductionOf, OtherShape>;
};

template <class Op>
using WorkspaceOf = Workspace<typename Op::Number>;

// The run of a segment's points in x that a slot stands for.
template <class Layout>
struct Slot {
  Layout segment;
  int64_t first;

  __device__ __forceinline__ Slot(const PairProblem& p, int64_t slot, int run)
      : segment(p, Layout::segment_of(p, slot, run)),
        first(clamp(slot - Layout::first_slot(p, segment.index, run), 0, p.x.size[1]) * run) {}
};

// The step after the pairs. `sums` is this thread's part of the sweeps'.
template <class Op>
__device__ __forceinline__ void finish_slot(const PairProblem& p, const WorkspaceOf<Op>& work,
                                            const Slot<typename Op::Layout>& slot, Sums sums) {
  const auto& segment = slot.segment;
  const int64_t own = slot.first + threadIdx.x / kLanesPerPoint;
  const bool is_sound = segment.is_sound && (own >= segment.count || segment.has_point(own));
  const double scale = !is_sound ? NAN
                       : segment.count > 0
                           ? Op::Reduction::scale(p, segment.count) * Op::Target::kOrders
                           : 0;
  const double of_points =
      work.grad_p ? after(p, work, typename Op::Geometry(p.space), segment, slot.first, scale) : 0;
  // Each pair is met from both of its points: in the two triangles, or in a sweep for each side.
  if (work.of_slots) {
    finish_sums<typename Op::Layout>(
        p, work, {scale * (0.5 * sums.loss), scale * (0.5 * sums.grad_c + of_points)});
  }
}

// The first blocks take the slots of x, and the rest take y.
template <class T, class Geometry, class Layout>
__global__ __launch_bounds__(kThreads) void before_kernel(
    const __grid_constant__ PairProblem p, const __grid_constant__ Workspace<T> work) {
  const Geometry geometry(p.space);
  const int in_y = blockIdx.x - Layout::slot_count(p, kRun);
  if (in_y < 0) {
    const Slot<Layout> slot(p, blockIdx.x, kRun);
    before(geometry, slot.segment, p.x, slot.first, slot.segment.count, work.x);
  } else {
    const int runs = divide_up(p.y.size[1], kRun);
    before(geometry, Layout(p, in_y / runs), p.y, int64_t{in_y % runs} * kRun, p.y.size[1], work.y);
  }
}

// Asked to fit more blocks on a multiprocessor, these would spill.
template <class Op>
__global__ __launch_bounds__(kThreads, Op::Reduction::kHasGradient ? 2 : 3) void pair_kernel(
    const __grid_constant__ PairProblem p, const __grid_constant__ WorkspaceOf<Op> work) {
  using Shape = typename Op::Shape;
  __shared__ typename Sweep<Op>::Memory memory;
  const Slot<typename Op::Layout> slot(p, blockIdx.x / work.shares, Shape::kRows);
  const auto& segment = slot.segment;
  const Rows rows{segment.index,
                  segment.first_position(p.x),
                  slot.first,
                  int(clamp(segment.count - slot.first, 0, Shape::kRows)),
                  p.column_count(segment.count),
                  int(blockIdx.x % work.shares)};
  if (work.is_alone && rows.count > 0) {
    // A segment's blocks cannot wait for each other, so each writes the same values for all of it.
    const typename Op::Geometry geometry(p.space);
    if (!p.is_symmetric())
      before(geometry, segment, p.x, rows.first, rows.first + rows.count, work.x);
#pragma unroll 1
    for (int64_t first = 0; first < rows.columns; first += kRun) {
      before(geometry, segment, p.columns(), first, rows.columns, work.y);
    }
    __syncthreads();
  }
  Sums sums = Sweep<Op>(p, work, segment, rows, memory).run();
  if constexpr (Op::Reduction::kHasGradient) {
    sums = sum_block(sums);  // whose barrier also shows the gradients to the whole block
    if (work.is_alone) {
      // The slot is found again: kept through the sweep, part of it would spill on sm_100.
      const Slot<typename Op::Layout> again(p, blockIdx.x / work.shares, Shape::kRows);
      finish_slot<Op>(p, work, again, threadIdx.x == 0 ? sums : Sums{0, 0});
    } else if (threadIdx.x == 0) {
      work.of_blocks[blockIdx.x] = sums;
    }
  }
}

template <class Op>
__global__ __launch_bounds__(kThreads,
                             4) void after_kernel(const __grid_constant__ PairProblem p,
                                                  const __grid_constant__ WorkspaceOf<Op> work) {
  const Sums* shares = work.of_blocks + int64_t{blockIdx.x} * work.shares;
  const Sums sums = int(threadIdx.x) < work.shares ? shares[threadIdx.x] : Sums{0, 0};
  finish_slot<Op>(p, work, {p, blockIdx.x, kRun}, sums);
}

}  // namespace hyperbolic::cuda
