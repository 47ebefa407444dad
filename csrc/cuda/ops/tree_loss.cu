// `tree_loss` in CUDA, which needs only pieces that it splits with other ops.
#include "cuda/launch_pairs.h"
#include "cuda/targets/tree_paths.h"
#include "ops/tree_loss.h"

namespace hyperbolic::cuda {

HYPERBOLIC_CUDA_PAIR_OP(TreeLoss, "tree_loss");

}  // namespace hyperbolic::cuda
