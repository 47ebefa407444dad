// CUDA's kernel for the squared norms of the layers' points. ops/squared_norms.h has its arguments.
#include "cuda/channels.h"
#include "ops/squared_norms.h"

namespace hyperbolic::cuda {

template <class T>
__global__ __launch_bounds__(kThreads) void squared_norms_kernel(
    const __grid_constant__ SquaredNorms p, LaneGroups groups) {
  const int64_t point = groups.group(blockIdx.x), width = point < p.points() ? p.width : 0;
  const T* const x = p.point<T>(p.x, smaller(point, p.points() - 1));
  double sum = 0;
#pragma unroll 4
  for (int64_t k = groups.member(); k < width; k += groups.size) {
    const double value = x[k * p.positions];
    sum += value * value;
  }
  sum = groups.sum(sum);
  if (point < p.points() && groups.member() == 0) p.out[point] = p.space.c(0) * sum;
}

static void launch_squared_norms(Arguments& arguments, const Context& context) {
  const SquaredNorms p = read_op<SquaredNorms>(arguments);
  const LaneGroups groups = LaneGroups::along(p.width, p.has_rows());
  const auto kernel =
      p.dtype == Dtype::kFloat32 ? squared_norms_kernel<float> : squared_norms_kernel<double>;
  context.launch(kernel, groups.blocks_for(p.points()), p, groups);
}

HYPERBOLIC_REGISTER(SquaredNorms, "squared_norms", launch_squared_norms);

}  // namespace hyperbolic::cuda
