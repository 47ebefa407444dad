// Sizes the grids and the workspace of a pairwise op, and queues its kernels.
#pragma once

#include <algorithm>
#include <vector>

#include "cuda/pairs.h"
#include "cuda/queue.h"

namespace hyperbolic::cuda {

// Lays several arrays out in one allocation, since each is a call into Python.
class Scratch {
 public:
  template <class Element>
  void reserve(Element*& array, int64_t count) {
    places_.push_back({&array, bytes_});
    bytes_ += divide_up(count * sizeof(Element), 16) * 16;
  }

  void allocate(const Queue& queue) const {
    char* const memory = static_cast<char*>(queue.allocate(std::max<size_t>(bytes_, 16)));
    for (const auto& [array, offset] : places_) {
      char* const start = memory + offset;
      memcpy(array, &start, sizeof start);
    }
  }

 private:
  std::vector<std::pair<void*, size_t>> places_;
  size_t bytes_ = 0;
};

// The rows of x against all of their columns. An `earlier` sweep had the two sides swapped.
template <class Op>
WorkspaceOf<Op> launch_sweep(const PairProblem& p, const Queue& queue,
                             const WorkspaceOf<Op>* earlier = nullptr) {
  using T = typename Op::Number;
  using Shape = typename Op::Shape;
  using Layout = typename Op::Layout;
  constexpr int64_t kEnoughBlocks = 1024, kLeastTilesPerShare = 2, kShort = 128;
  const int64_t slots = Layout::slot_count(p, Shape::kRows);
  Workspace<T> work{};
  work.positions = p.x.size[0] * p.x.size[1];
  work.packets = divide_up(p.width(), Packet<T>::kSize);
  if (work.packets > INT32_MAX / 2) throw std::invalid_argument("the points are too wide");
  work.adds_grad_c = earlier;
  // The mean stands in for lengths that are on the device.
  const int64_t rows = work.positions / p.segments, columns = p.column_count(rows);
  // Too few rows to fill the device share their columns out. `after_kernel` has a thread a share.
  const int64_t wanted =
      std::min(kEnoughBlocks / slots, divide_up(columns, Shape::kColumns) / kLeastTilesPerShare);
  work.shares =
      p.shares ? p.shares : clamp(wanted, 1, Op::Reduction::kHasGradient ? kThreads : INT32_MAX);
  work.is_alone = work.shares == 1 && std::max(rows, columns) <= kShort;

  Scratch scratch;
  if (!earlier) scratch.reserve(work.x, work.positions);
  if (!earlier && p.y.given) scratch.reserve(work.y, p.y.size[0] * p.y.size[1]);
  if (p.needs_gradient()) {
    scratch.reserve(work.grad_p, work.shares * work.positions * work.packets);
    if (Op::Geometry::kStretches)
      scratch.reserve(work.exact_grad, work.shares * work.positions * work.packets);
    scratch.reserve(work.grad_log_a, work.shares * work.positions);
  }
  if (Op::Reduction::kHasGradient) scratch.reserve(work.of_blocks, slots * work.shares);
  if (p.loss.given || p.grad_c) {
    scratch.reserve(work.of_slots, slots);
    scratch.reserve(work.finished, 1);
  }
  scratch.allocate(queue);
  if (earlier) work.x = earlier->y, work.y = earlier->x;
  if (p.is_symmetric()) work.y = work.x;

  if (work.finished) queue.clear(work.finished, sizeof(unsigned));
  if (!work.is_alone && !earlier) {
    const int64_t runs_of_y = p.y.given ? p.segments * divide_up(p.y.size[1], kRun) : 0;
    queue.launch(before_kernel<T, typename Op::Geometry, Layout>,
                 Layout::slot_count(p, kRun) + runs_of_y, p, work);
  }
  queue.launch(pair_kernel<Op>, slots * work.shares, p, work);
  if constexpr (Op::Reduction::kHasGradient) {
    if (!work.is_alone) queue.launch(after_kernel<Op>, slots, p, work);
  }
  return work;
}

inline PairProblem with_sides_swapped(const PairProblem& p) {
  PairProblem swapped = p;
  std::swap(swapped.x, swapped.y);
  std::swap(swapped.grad_x, swapped.grad_y);
  std::swap(swapped.target.size[1], swapped.target.size[2]);
  std::swap(swapped.target.stride[1], swapped.target.stride[2]);
  std::swap(swapped.of_x, swapped.of_y);
  if (swapped.of_x.tallies.given) swapped.shares = swapped.of_x.shares();
  return swapped;
}

// A sweep gives the gradient of its rows, so two sets take one each. That of c needs both.
template <class Op>
void launch_gradients(const PairProblem& p, const Queue& queue) {
  const bool sweeps_x =
      p.segments * p.x.size[1] > 0 && (p.is_symmetric() || p.grad_x.given || p.grad_c);
  const bool sweeps_y = p.y.given && p.segments * p.y.size[1] > 0 && (p.grad_y.given || p.grad_c);
  WorkspaceOf<Op> first{};
  if (sweeps_x) first = launch_sweep<Op>(p, queue);
  if (sweeps_y) launch_sweep<Op>(with_sides_swapped(p), queue, sweeps_x ? &first : nullptr);
  if (sweeps_x || sweeps_y) return;
  if (p.loss.given) queue.clear(p.loss.data, p.loss.size[2] * sizeof(typename Op::Number));
  if (p.grad_c) queue.clear(p.grad_c, p.segments * sizeof(double));
}

template <class Op>
void launch_values(const PairProblem& p, const Queue& queue) {
  constexpr int64_t kFewRows = 8;  // Beyond these, idle rows cost less than reading y for each.
  if (p.segments * p.x.size[1] == 0) return;
  if (p.x.size[1] <= kFewRows && p.columns().size[1] >= OneRow::kColumns)
    launch_sweep<typename Op::template In<OneRow>>(p, queue);
  else
    launch_sweep<Op>(p, queue);
}

template <class Op>
void launch_pairs(const PairProblem& p, const Queue& queue) {
  Op::Target::check(p);
  if constexpr (Op::Reduction::kHasGradient) {
    launch_gradients<Op>(p, queue);
  } else {
    launch_values<Op>(p, queue);
    if (p.of_y.tallies.given) launch_values<Op>(with_sides_swapped(p), queue);
  }
}

}  // namespace hyperbolic::cuda
