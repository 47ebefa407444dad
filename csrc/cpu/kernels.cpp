// Compiled once per instruction set, with HYPERBOLIC_KERNELS naming its only external symbol.
#include "cpu/pairs.h"
#include "cpu/rows.h"

namespace hyperbolic {

extern const Kernels HYPERBOLIC_KERNELS;
const Kernels HYPERBOLIC_KERNELS{pair_scratch_bytes, run_pair_job, run_rows};

}  // namespace hyperbolic
