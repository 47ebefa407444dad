// `tree_loss` on the CPU, which needs only pieces that it shares with other ops.
#include "ops/tree_loss.h"

#include "cpu/pairs.h"
#include "cpu/targets/tree_paths.h"

namespace hyperbolic {

HYPERBOLIC_CPU_PAIR_OP(TreeLoss, "tree_loss");

}  // namespace hyperbolic
