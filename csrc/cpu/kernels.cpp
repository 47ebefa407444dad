// Compiled once per instruction set, with HYPERBOLIC_KERNELS naming its only external symbol.
#include "cpu/pairs.h"
#include "cpu/reductions/count.h"
#include "cpu/reductions/logsumexp.h"
#include "cpu/reductions/nearest.h"
#include "cpu/reductions/softmax.h"
#include "cpu/reductions/write.h"
#include "cpu/rows.h"
#include "cpu/step.h"
#include "cpu/targets/incoming.h"
#include "cpu/targets/kept.h"
#include "cpu/targets/no_target.h"
#include "cpu/targets/stored.h"
#include "cpu/targets/tree_paths.h"
#include "layouts/packed.h"
#include "layouts/padded.h"
#include "reductions/gradient.h"
#include "reductions/loss.h"

namespace hyperbolic {
namespace {

template <class T, class Geometry, class Use>
void with_worker_in(PairOp op, Use use) {
  switch (op) {
#define X(Name, Layout, Target, Reduction) \
  case PairOp::k##Name:                    \
    return use(TypeOf<PairWorker<T, Geometry, Layout, Target<T>, Reduction<T>>>{});
    HYPERBOLIC_PAIR_OPS(X)
#undef X
  }
}

template <class Use>
void with_worker(const PairProblem& p, Use use) {
  with_geometry(p.space, [&](auto geometry) {
    using Geometry = typename decltype(geometry)::Type;
    p.x.dtype == Dtype::kFloat32 ? with_worker_in<float, Geometry>(p.op, use)
                                 : with_worker_in<double, Geometry>(p.op, use);
  });
}

size_t pair_scratch_bytes(const PairProblem& p, int64_t most_rows) {
  Arena arena{0};
  with_worker(p,
              [&](auto worker) { typename decltype(worker)::Type::Scratch(p, arena, most_rows); });
  return arena.next;
}

void run_pair_job(const PairProblem& p, PairJob& job, void* scratch) {
  const Arena arena{reinterpret_cast<uintptr_t>(scratch)};
  with_worker(p, [&](auto worker) { typename decltype(worker)::Type(p, job, arena).run(); });
}

}  // namespace

extern const Kernels HYPERBOLIC_KERNELS;
const Kernels HYPERBOLIC_KERNELS{pair_scratch_bytes, run_pair_job, run_rows, run_step};

}  // namespace hyperbolic
