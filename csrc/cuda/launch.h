// From a problem to the kernels that are made for it.
#pragma once

#include "cuda/launch_pairs.h"
#include "cuda/reductions/count.h"
#include "cuda/reductions/logsumexp.h"
#include "cuda/reductions/nearest.h"
#include "cuda/reductions/softmax.h"
#include "cuda/reductions/write.h"
#include "cuda/rows.h"
#include "cuda/step.h"
#include "cuda/targets/incoming.h"
#include "cuda/targets/kept.h"
#include "cuda/targets/no_target.h"
#include "cuda/targets/stored.h"
#include "cuda/targets/tree_paths.h"
#include "layouts/packed.h"
#include "layouts/padded.h"
#include "reductions/gradient.h"
#include "reductions/loss.h"

namespace hyperbolic::cuda {

template <class T, class Geometry>
void launch_on(const PairProblem& p, const Queue& queue) {
  switch (p.op) {
#define X(Name, Layout, Target, Reduction) \
  case PairOp::k##Name:                    \
    return launch_pairs<Choices<T, Geometry, Layout, Target<T>, Reduction>>(p, queue);
    HYPERBOLIC_PAIR_OPS(X)
#undef X
  }
}

template <class T>
void launch_in(const PairProblem& p, const Queue& queue) {
  with_geometry(p.space,
                [&](auto geometry) { launch_on<T, typename decltype(geometry)::Type>(p, queue); });
}

template <class T>
void launch_in(const StepProblem& p, const Queue& queue) {
  const RowPlan plan = RowPlan::for_width<T>(p.width());
  queue.launch(step_kernel<T>, divide_up(p.rows(), plan.rows_per_block()), p, plan);
}

template <class T>
void launch_in(const RowProblem& p, const Queue& queue) {
  const RowPlan plan = RowPlan::for_width<T>(std::max(p.x.size[2], p.y.size[2]));
  const int64_t blocks = divide_up(p.rows(), plan.rows_per_block());
  switch (p.op) {
#define X(name, Op)                                                                               \
  case RowOp::k##Op:                                                                              \
    return queue.launch(p.out.given ? row_kernel<T, Op, true> : row_kernel<T, Op, false>, blocks, \
                        p, plan);
    HYPERBOLIC_ROW_OPS(X)
#undef X
  }
}

template <class Problem>
void launch(const Problem& p, const Queue& queue) {
  p.x.dtype == Dtype::kFloat32 ? launch_in<float>(p, queue) : launch_in<double>(p, queue);
}

}  // namespace hyperbolic::cuda
