// The three kernels of batch norm, each of which runs some stages of formulas/batch_norm.h.
//
// All take geometry, c, statistics (D + 1) and the contiguous points x (B, D, L), whose coordinates
// run along the middle dimension. Only the arrays shaped like x may be in float32.
//
//   batch_statistics      writes the mean and then the deviation into `statistics`.
//   batch_norm            also takes weight (1), bias (D), offset and ceiling, and writes out.
//   batch_norm_backward   takes weight, bias, offset, grad and is_training. It writes grad_x with
//                         grad_c (1), and grad_bias with grad_weight. Either pair may be None.
//
// `offset` is the layer's eps, which is added to the deviation. Unlike the eps that clips a point,
// it always comes by value.
//
// The CPU and CUDA each supply a `Device`, which has these members:
//
//   allocate(count)                 returns scratch memory for so many doubles.
//   run<Stage>(p, totals, factor)   runs a stage, and writes its sums times `factor` to `totals`.
//   for_each(count, step)           calls step(at) for each index below `count`.
//   set_factors(p, factors)         writes what `LightCone` sums, or two numbers of equal product.
#pragma once

#include "formulas/batch_norm.h"

namespace hyperbolic::batch_norm {

constexpr int kTilePoints = 32;  // A stage takes so many points at a time.

// What a stage reads and writes. A vector that it does not use may be null.
struct Problem {
  Array x, grad, out;
  const double *mean = nullptr, *bias = nullptr, *pull = nullptr;
  const double *weight = nullptr, *deviation = nullptr, *grad_distance = nullptr;
  double eps = 0;
  Space space{};

  HYPERBOLIC_INLINE int64_t width() const { return x.size[1]; }
  // Returns L, which is also the stride between a point's coordinates.
  HYPERBOLIC_INLINE int64_t inner() const { return x.size[2]; }
  HYPERBOLIC_INLINE int64_t points() const { return x.size[0] * inner(); }
  HYPERBOLIC_INLINE int64_t tiles() const { return divide_up(points(), kTilePoints); }
  HYPERBOLIC_INLINE double divisor() const { return *deviation + eps; }

  HYPERBOLIC_INLINE int points_in(int64_t tile) const {
    return smaller<int64_t>(kTilePoints, points() - tile * kTilePoints);
  }

  // Returns the offset of a point's first coordinate in x, grad or out.
  HYPERBOLIC_INLINE int64_t offset(int64_t point) const {
    return point + point / inner() * inner() * (width() - 1);
  }

  // Returns how many sums a stage has. Its vectors come first, and then its numbers.
  template <class Stage>
  HYPERBOLIC_INLINE int64_t sums() const {
    return Stage::kVectors * width() + Stage::kNumbers;
  }

  // Returns coordinate `at` of the vectors that a stage uses, given those of the point's own two.
  template <class Stage, class Real>
  HYPERBOLIC_INLINE Vectors<Real> elements(int64_t at, Real across, Real grad) const {
    return {across, grad, Stage::uses(kMean) ? mean[at] : 0, Stage::uses(kBias) ? bias[at] : 0,
            Stage::uses(kPull) ? pull[at] : 0};
  }

  template <class Real>
  HYPERBOLIC_INLINE Batch<Real> batch(const SharedDots& dots) const {
    return {space, dots, weight ? *weight / divisor() : 0, grad_distance ? *grad_distance : 0};
  }
};

// Reads the arguments that the kernels share.
class Reader {
 public:
  explicit Reader(Arguments& arguments) : arguments_(arguments) {
    p.x = arguments.points("x", {kAny, kAny, kAny});
    like_x("x");
    p.space.read(arguments, 1);
    statistics = arguments.vector<double>("statistics", p.width() + 1);
  }

  void read_parameters() {
    p.mean = statistics, p.deviation = statistics + p.width();
    p.weight = arguments_.vector<const double>("weight", 1);
    p.bias = arguments_.vector<const double>("bias", p.width());
    p.eps = arguments_.number("offset");
  }

  Array like_x(const char* name, Presence presence = kRequired) const {
    const int64_t outer = p.x.size[0], width = p.width(), inner = p.inner();
    const Array array = arguments_.dense(name, {outer, width, inner}, p.x.dtype, presence);
    const bool is_packed = (width == 1 || array.stride[1] == inner) &&
                           (outer == 1 || array.stride[0] == width * inner);
    require(is_packed || !array.given || array.elements() == 0, name, "must be contiguous");
    return array;
  }

  Problem p;
  double* statistics;

 private:
  Arguments& arguments_;
};

// Scales the points' sum back onto the hyperboloid. The two `factors` multiply to its squared norm.
struct SetMean {
  const double *total, *factors;
  double* mean;

  HYPERBOLIC_INLINE void operator()(int64_t at) const {
    mean[at] = total[at] / square_root(factors[0] * factors[1]);
  }
};

template <class Device>
void launch_statistics(Arguments& arguments, const Context& context) {
  const Reader call(arguments);
  arguments.refuse_unread();
  Problem p = call.p;
  Device device(context);
  double *const total = device.allocate(p.sums<Direction>() + 2), *const factors =
                                                                      total + p.sums<Direction>();
  device.template run<Direction>(p, total, 1);
  p.mean = total;
  device.set_factors(p, factors);
  device.for_each(p.width(), SetMean{total, factors, call.statistics});
  p.mean = call.statistics;
  device.template run<Deviation>(p, call.statistics + p.width(), 1. / p.points());
}

template <class Device>
void launch_forward(Arguments& arguments, const Context& context) {
  Reader call(arguments);
  call.read_parameters();
  call.p.space.ceiling = arguments.number("ceiling");
  call.p.out = call.like_x("out");
  arguments.refuse_unread();
  Device(context).template run<Normalise>(call.p, nullptr, 1);
}

// Turns the sums of `SharedGradients` into the parameters' gradients, and into the pull, which is
// followed by grad_distance. Running statistics pass no gradient on, so in evaluation those are 0.
struct SetSharedGradients {
  Problem p;
  bool is_training;
  const double* sums;  // This is null if nothing needs them.
  double *grad_bias, *grad_weight, *pull;

  HYPERBOLIC_INLINE void operator()(int64_t at) const {
    const int64_t width = p.width();
    const double of_weight = sums ? sums[3 * width] / p.divisor() : 0;
    const double of_distance = is_training ? -of_weight * *p.weight / p.divisor() / p.points() : 0;
    if (at == width) {
      if (grad_weight) *grad_weight = of_weight;
      pull[at] = of_distance;
      return;
    }
    if (grad_bias) grad_bias[at] = sums[at];
    // If the centred points move, their mean moves by their sum over the sum of their heights.
    pull[at] = is_training
                   ? (sums[width + at] - of_distance * sums[2 * width + at]) / sums[3 * width + 1]
                   : 0;
  }
};

template <class Device>
void launch_backward(Arguments& arguments, const Context& context) {
  Reader call(arguments);
  call.read_parameters();
  Problem& p = call.p;
  p.grad = call.like_x("grad"), p.out = call.like_x("grad_x", kOptional);
  const bool is_training = arguments.number("is_training");
  double* const grad_c = arguments.vector<double>("grad_c", 1, p.out.given ? kRequired : kOptional);
  double* const grad_weight = arguments.vector<double>("grad_weight", 1, kOptional);
  double* const grad_bias = arguments.vector<double>("grad_bias", p.width(), kOptional);
  arguments.refuse_unread();

  Device device(context);
  double* const pull = device.allocate(p.width() + 1 + p.sums<SharedGradients>());
  double* const sums = is_training || grad_weight || grad_bias ? pull + p.width() + 1 : nullptr;
  if (sums) device.template run<SharedGradients>(p, sums, 1);
  device.for_each(p.width() + 1,
                  SetSharedGradients{p, is_training, sums, grad_bias, grad_weight, pull});
  p.pull = pull, p.grad_distance = pull + p.width();
  if (p.out.given) device.template run<PointGradients>(p, grad_c, 1);
}

}  // namespace hyperbolic::batch_norm
