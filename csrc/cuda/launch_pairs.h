// The host's side of every pairwise op in CUDA. It sizes the grids and the workspace, and queues
// the kernels of cuda/pairs.h.
//
// A sweep takes the rows of x against all their columns, and gives results for those rows alone. So
// an op that also has results for the points of y takes a second sweep, with the sides swapped.
#pragma once

#include "cuda/context.h"
#include "cuda/pairs.h"

namespace hyperbolic::cuda {

// Queues one sweep. If an `earlier` one had the sides swapped, this one reuses its prepared points.
template <class Config>
WorkspaceOf<Config> launch_sweep(const typename Config::Op& p, const Context& context,
                                 const WorkspaceOf<Config>* earlier = nullptr) {
  using T = typename Config::Number;
  using Shape = typename Config::Shape;
  constexpr bool kHasGradient = Config::Reduction::kHasGradient;
  const int64_t slots = p.layout.slot_count(p, Shape::kRows);
  WorkspaceOf<Config> work{};
  work.positions = p.x.size[0] * p.x.size[1];
  work.packets = divide_up(p.width(), Packet<T>::kSize);
  require(work.packets <= INT32_MAX / 2, "the points", "are too wide");
  work.adds_grad_c = earlier;
  // The lengths are on the device, so their mean stands in for them.
  const int64_t rows = work.positions / p.segments, columns = p.column_count(rows);
  // If the rows are too few to fill the device, the columns are split, unless the caller has
  // already chosen the splits. With a gradient, `finish_kernel` needs a thread for each split.
  const int64_t tiles = divide_up(columns, Shape::kColumns), chosen = p.reduction.splits().of_rows;
  const int64_t wanted = smaller(context.blocks / slots, tiles / context.least_tiles);
  work.splits = chosen ? chosen : clamp(wanted, 1, kHasGradient ? kThreads : INT32_MAX);
  work.is_fused =
      work.splits == 1 && rows <= context.short_segment && columns <= context.short_segment;

  // All the arrays lie in one allocation, since each allocation is a call into Python.
  const auto lay_out = [&](Arena arena) {
    work.x = earlier ? earlier->y : arena.take<Point<T>>(work.positions);
    work.y = earlier     ? earlier->x
             : p.y.given ? arena.take<Point<T>>(p.segments * p.y.size[1])
                         : work.x;
    if (p.needs_gradient()) work.take_gradients(arena);
    if (kHasGradient) work.of_blocks = arena.take<Sums>(slots * work.splits);
    if (Config::Reduction::kHasLoss || p.grad_c) {
      work.of_slots = arena.take<Sums>(slots);
      work.finished = arena.take<unsigned>(1);
    }
    return arena.next;
  };
  const size_t bytes = clamp(lay_out({0}), 16, INT64_MAX);
  lay_out({uintptr_t(context.allocate(context.allocator, bytes))});

  if (work.finished) context.clear(work.finished, sizeof(unsigned));
  if (!work.is_fused && !earlier) {
    const int64_t slots_of_y = p.y.given ? p.segments * divide_up(p.y.size[1], kSlotRows) : 0;
    context.launch(prepare_kernel<T, typename Config::Geometry, typename Config::Op>,
                   p.layout.slot_count(p, kSlotRows) + slots_of_y, p, work);
  }
  context.launch(pair_kernel<Config>, slots * work.splits, p, work);
  if constexpr (kHasGradient) {
    if (!work.is_fused) context.launch(finish_kernel<Config>, slots, p, work);
  }
  return work;
}

template <class Op>
Op with_sides_swapped(Op p) {
  std::swap(p.x, p.y);
  std::swap(p.grad_x, p.grad_y);
  p.target.swap_sides();
  p.reduction.swap_sides();
  return p;
}

// Queues a sweep for each side whose gradient is wanted. The gradient of c needs both.
template <class Config>
void launch_gradients(const typename Config::Op& p, const Context& context) {
  const bool sweeps_x =
      p.segments * p.x.size[1] > 0 && (p.is_symmetric() || p.grad_x.given || p.grad_c);
  const bool sweeps_y = p.y.given && p.segments * p.y.size[1] > 0 && (p.grad_y.given || p.grad_c);
  WorkspaceOf<Config> first{};
  if (sweeps_x) first = launch_sweep<Config>(p, context);
  if (sweeps_y) launch_sweep<Config>(with_sides_swapped(p), context, sweeps_x ? &first : nullptr);
  if (sweeps_x || sweeps_y) return;
  if constexpr (Config::Reduction::kHasLoss) {
    const Array& loss = p.reduction.loss;
    context.clear(loss.data, loss.elements() * sizeof(typename Config::Number));
  }
  if (p.grad_c) context.clear(p.grad_c, p.segments * sizeof(double));
}

// Queues a sweep without gradients. A few rows with many columns get a block each. For more rows
// than that, a tile's idle rows cost less than reading y again for each row would.
template <class Config>
void launch_values(const typename Config::Op& p, const Context& context) {
  if (p.segments * p.x.size[1] == 0) return;
  if (p.y.given && p.x.size[1] <= context.few_rows && p.y.size[1] >= OneRow::kColumns)
    launch_sweep<typename Config::template WithShape<OneRow>>(p, context);
  else
    launch_sweep<Config>(p, context);
}

template <class Op>
void launch_pairs(Arguments& arguments, const Context& context) {
  const Op p = read_op<Op>(arguments);
  with_number_and_geometry(p, [&](auto number, auto* geometry) {
    using Config = Choices<decltype(number), std::remove_pointer_t<decltype(geometry)>, Op>;
    Config::Reader::check(p, p.target);
    if constexpr (Op::Reduction::kHasGradient) {
      launch_gradients<Config>(p, context);
    } else {
      launch_values<Config>(p, context);
      if (p.reduction.splits().of_columns) launch_values<Config>(with_sides_swapped(p), context);
    }
  });
}

// Compiles the kernels of a `PairOp`, and registers it by `name`.
#define HYPERBOLIC_CUDA_PAIR_OP(Op, name) HYPERBOLIC_REGISTER(Op, name, launch_pairs<Op>)

}  // namespace hyperbolic::cuda
