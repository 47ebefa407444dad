// The CPU's kernel for the squared norms of the layers' points. ops/squared_norms.h has its
// arguments.
#include "ops/squared_norms.h"

#include "cpu/channels.h"

namespace hyperbolic {
namespace {

template <class T>
HYPERBOLIC_FLATTEN void write_squared_norms(const SquaredNorms& p, Span points) {
  const double c = p.space.c(0);
  for_each_group<double>(p, points, [&](Span group) {
    Vec<double> sum = 0;
    read_group<T, double>(p, p.x, group,
                          [&](int64_t, Vec<double> x) { sum = multiply_add(x, x, sum); });
    store(p.out + group.start, c * sum, int(group.count));
  });
}

}  // namespace

template <>
RowKernel<SquaredNorms> compiled<HYPERBOLIC_SET, SquaredNorms>(const SquaredNorms& p) {
  return p.dtype == Dtype::kFloat32 ? write_squared_norms<float> : write_squared_norms<double>;
}

#if HYPERBOLIC_SET == 0
static void launch_squared_norms(Arguments& arguments, const Context& context) {
  const SquaredNorms p = read_op<SquaredNorms>(arguments);
  const auto kernel = compiled_for<SquaredNorms, RowKernel<SquaredNorms>>(context.set, p);
  const int workers = workers_for(p, 1, context);
  run_in_parallel(context, workers,
                  [&](int64_t worker) { kernel(p, part_of(p.points(), worker, workers)); });
}
#endif

HYPERBOLIC_REGISTER_ONCE(SquaredNorms, "squared_norms", launch_squared_norms);

}  // namespace hyperbolic
