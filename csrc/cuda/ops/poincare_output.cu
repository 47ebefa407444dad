// CUDA's kernels for the last step of the Poincare layers. ops/poincare_output.h has their
// arguments, and formulas/poincare_output.h their formulas.
//
// One kernel tabulates the planes. In the next, a group of lanes takes a point, and sums over its
// outputs. The forward pass ends there. The backward pass has a third kernel, in which a group
// takes an output, and sums over the points of one split.
#include "cuda/channels.h"
#include "ops/poincare_output.h"

namespace hyperbolic::poincare {

using cuda::kThreads;
using cuda::LaneGroups;

// What the backward pass keeps of each point for its third kernel.
struct KeptPoint {
  Input<double> input;
  Pullback<double> back;
  double shift;
};

HYPERBOLIC_DEVICE Parameters<double> parameters_of(const PoincareOutput& p, int64_t output) {
  return {p.weight_norm2[output], p.bias ? p.bias[output] : 0, Curvature<double>(p.space)};
}

__global__ __launch_bounds__(kThreads) void planes_kernel(const __grid_constant__ PoincareOutput p,
                                                          Plane<double>* planes) {
  const int64_t output = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (output < p.width) planes[output] = parameters_of(p, output).plane();
}

template <class T, bool kForward>
__global__ __launch_bounds__(kThreads) void points_kernel(const __grid_constant__ PoincareOutput p,
                                                          LaneGroups groups,
                                                          const Plane<double>* planes,
                                                          KeptPoint* kept) {
  const Curvature<double> space(p.space);
  // A group beyond the last point visits no output, but takes part in the shuffles.
  const bool is_point = groups.group(blockIdx.x) < p.points();
  const int64_t point = is_point ? groups.group(blockIdx.x) : 0, width = is_point ? p.width : 0;
  const Input<double> input = lift(p.zz[point], p.is_tangent);
  const T* const x = p.point<T>(p.x, point);
  T* const other = p.point<T>(kForward ? p.out : p.grad, point);

  double shift = 0, largest = 0;
  const auto take_sums = [&] {
    PointSums<double> sums;
#pragma unroll 1
    for (int64_t k = groups.member(); k < width; k += groups.size) {
      const double product = x[k * p.positions], g = kForward ? 0 : other[k * p.positions];
      const Distance<double> to_plane = distance(product, input, planes[k], space);
      const double v = planes[k].power * to_plane.d;
      largest = larger(largest, exponent(v, space));
      sums.add(product, g, input, planes[k], to_plane, coordinate(v, shift, space));
    }
    return sums;
  };
  // Few points need a shift, so the sums are first taken without one.
  PointSums<double> sums = take_sums();
  shift = shift_for(groups.reduce(largest, [](double a, double b) { return larger(a, b); }));
  if (shift > 0) sums = take_sums();

  if constexpr (kForward) {
    const double scale = to_ball(groups.sum(sums.ww), space);
#pragma unroll 1
    for (int64_t k = groups.member(); k < width; k += groups.size) {
      const double d = distance<double>(x[k * p.positions], input, planes[k], space).d;
      other[k * p.positions] = scale * coordinate(planes[k].power * d, shift, space).w;
    }
  } else {
    sums = {groups.sum(sums.ww), groups.sum(sums.gw), groups.sum(sums.gu), groups.sum(sums.wu)};
    if (!is_point || groups.member() != 0) return;
    const Pullback<double> back = sums.pullback(space.c);
    p.grad_zz[point] = sums.grad_zz(back, space.c);
    kept[point] = {input, back, shift};
  }
}

template <class T>
__global__ __launch_bounds__(kThreads) void outputs_kernel(const __grid_constant__ PoincareOutput p,
                                                           LaneGroups groups,
                                                           const Plane<double>* planes,
                                                           const KeptPoint* kept) {
  const Curvature<double> space(p.space);
  const int64_t split = blockIdx.x % p.splits, output = groups.group(blockIdx.x / p.splits);
  const int64_t start = p.points() * split / p.splits;
  const int64_t end = output < p.width ? p.points() * (split + 1) / p.splits : 0;
  const Plane<double> plane = planes[smaller(output, p.width - 1)];
  PlaneSums<double> sums{0, 0, 0, 0};
#pragma unroll 1
  for (int64_t point = start + groups.member(); point < end; point += groups.size) {
    const KeptPoint of = kept[point];
    const auto element = [&](const Array& array) -> T& {
      return p.point<T>(array, point)[output * p.positions];
    };
    const double product = element(p.x), g = element(p.grad);
    const Distance<double> to_plane = distance(product, of.input, plane, space);
    const Coordinate<double> at = coordinate(plane.power * to_plane.d, of.shift, space);
    element(p.grad_x) =
        backward(product, g, of.input, plane, to_plane, at, of.back, space, p.needs_c, sums);
  }
  sums = {groups.sum(sums.gain), groups.sum(sums.offset), groups.sum(sums.power),
          groups.sum(sums.c)};
  if (output >= p.width || groups.member() != 0) return;
  const ParameterGradients<double> grad = parameters_of(p, output).backward(sums);
  *p.sums.at<double>(split, 0, output) = grad.weight_norm2;
  *p.sums.at<double>(split, 1, output) = grad.bias;
  *p.sums.at<double>(split, 2, output) = grad.c;
}

template <class Element>
Element* allocate(const Context& context, int64_t count) {
  return static_cast<Element*>(context.allocate(context.allocator, count * sizeof(Element)));
}

template <class T, bool kForward>
void launch_in(const PoincareOutput& p, const Context& context) {
  Plane<double>* const planes = allocate<Plane<double>>(context, p.width);
  KeptPoint* const kept = kForward ? nullptr : allocate<KeptPoint>(context, p.points());
  context.launch(planes_kernel, divide_up(p.width, kThreads), p, planes);
  LaneGroups groups = LaneGroups::along(p.width, p.has_rows());
  context.launch(points_kernel<T, kForward>, groups.blocks_for(p.points()), p, groups, planes,
                 kept);
  if constexpr (!kForward) {
    groups = LaneGroups::along(p.positions, !p.has_rows());
    context.launch(outputs_kernel<T>, groups.blocks_for(p.width) * p.splits, p, groups, planes,
                   kept);
  }
}

template <bool kForward>
void launch(Arguments& arguments, const Context& context) {
  const PoincareOutput p = read_op<PoincareOutput>(arguments, kForward);
  p.dtype == Dtype::kFloat32 ? launch_in<float, kForward>(p, context)
                             : launch_in<double, kForward>(p, context);
}

HYPERBOLIC_REGISTER(Forward, "poincare_output", launch<true>);
HYPERBOLIC_REGISTER(Backward, "poincare_output_backward", launch<false>);

}  // namespace hyperbolic::poincare
