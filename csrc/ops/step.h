// The kernel "step": one step of Adam or SGD on a list of tensors, which changes them and their
// state in place. Its arguments are the fields of `Step` and of `StepRule` in kernels/steps.py, and
// formulas/steps.h has its mathematics.
#pragma once

#include "formulas/steps.h"

namespace hyperbolic {

// One tensor of the list, with its state. It is small, so that many fit the arguments of a launch.
struct StepTensor {
  void *x, *grad, *momentum;
  void* numbers;  // Adam's variances, or the time coordinates of SGD's momentum
  // This is the shape of the gradient. In Euclidean space, each element is a row of its own.
  int64_t rows, width;
  union {  // This is the number of the tensor's earlier steps.
    int64_t count;
    const float* count_address;
  };
};

// What all the tensors of the list share.
struct StepCall {
  Space space{};
  StepRule given_rule;
  const void* lr;  // If this is not null, it multiplies the rates of the rule.
  // With a sparse gradient, this names the point that each row moves, out of `points`.
  const int64_t* point_of;
  int64_t points;
  bool is_single, is_lr_single, is_count_in_memory;
  bool is_euclidean, follows_geodesic, has_time;
  bool has_momentum, has_momentum_time, is_adam, is_variance_wide;

  // Reads the shared arguments, and learns from the first tensor which arrays there are.
  explicit StepCall(Arguments& arguments) {
    is_euclidean = strcmp(arguments.text("geometry"), "euclidean") == 0;
    is_euclidean ? void(arguments.scalar("c")) : space.read(arguments, 1);
    space.read_eps(arguments);
    space.is_floored = true;
    follows_geodesic = arguments.number("follows_geodesic");
    has_time = arguments.number("has_time");
    is_count_in_memory = arguments.number("is_count_in_memory");
    given_rule = {arguments.number("weight_decay"),    arguments.number("momentum_decay"),
                  arguments.number("gradient_weight"), arguments.number("gradient_rate"),
                  arguments.number("momentum_rate"),   arguments.number("variance_decay"),
                  arguments.number("variance_eps")};
    const Array rate = arguments.strided("lr", {1, 1, 1}, kOptional);
    lr = rate.given ? arguments.points("lr", {1, 1, 1}).data : nullptr;
    is_lr_single = rate.dtype == Dtype::kFloat32;

    arguments.select(0);
    const auto first = [&](const char* name) {
      return arguments.strided(name, {1, kAny, kAny}, kOptional);
    };
    const Array x = first("x"), variance = first("variance");
    is_single = x.dtype == Dtype::kFloat32, points = x.size[1];
    has_momentum = first("momentum").given, has_momentum_time = first("momentum_time").given;
    is_adam = variance.given, is_variance_wide = variance.size[2] != 1;
    point_of = arguments.vector<const int64_t>("rows", first("grad").size[1], kOptional);
    require(!point_of || (arguments.length("x") == 1 && !is_euclidean), "rows",
            "is only for a single tensor of points");
    require(!(is_adam && has_momentum_time), "momentum_time", "is only for SGD");
    read_tensor(arguments, 0);
  }

  // Reads the tensor that has this place in the lists, and checks that it is like the first.
  StepTensor read_tensor(Arguments& arguments, size_t index) const {
    arguments.select(index);
    const Dtype dtype = is_single ? Dtype::kFloat32 : Dtype::kFloat64;
    const Array x = arguments.dense("x", {1, kAny, kAny}, dtype);
    const int64_t length = x.size[1], width = x.size[2];
    require(width >= has_time, "x", "has no time coordinate");
    const Array grad = arguments.dense("grad", {1, point_of ? kAny : length, width}, dtype);
    require(grad.size[1] <= length, "grad", "has the wrong shape");
    const auto address = [&](const char* name, int64_t columns) {
      return arguments.dense(name, {1, length, columns}, dtype).data;
    };
    StepTensor tensor{x.data, grad.data, nullptr, nullptr, grad.size[1], width, {}};
    if (has_momentum) tensor.momentum = address("momentum", width);
    if (has_momentum_time) tensor.numbers = address("momentum_time", 1);
    if (is_adam) tensor.numbers = address("variance", is_variance_wide || is_euclidean ? width : 1);
    if (is_euclidean) tensor.rows *= width, tensor.width = 1;
    if (is_count_in_memory)
      tensor.count_address = arguments.dense("counts", {1, 1, 1}, Dtype::kFloat32).at<float>(0, 0);
    else
      tensor.count = int64_t(arguments.number("counts"));
    return tensor;
  }

  // Returns the rule of this tensor's step. It reads the count and the rate, on a GPU in the
  // kernel, so that each replay of a CUDA graph finds their current values.
  HYPERBOLIC_INLINE StepRule rule(const StepTensor& tensor) const {
    StepRule rule = given_rule;
    if (lr) {
      const double rate =
          is_lr_single ? *static_cast<const float*>(lr) : *static_cast<const double*>(lr);
      rule.gradient_rate *= rate, rule.momentum_rate *= rate;
    }
    if (is_adam)
      rule.correct_bias(1 + (is_count_in_memory ? int64_t(*tensor.count_address) : tensor.count));
    return rule;
  }
};

// Some columns of a tensor. `first` is null if the step has no such array.
template <class T>
struct StepMatrix {
  T* first;
  int64_t stride, width;

  HYPERBOLIC_INLINE T* row(int64_t index) const { return first + index * stride; }
};

// One tensor of points, with any time coordinates split off. T is the type of its elements.
template <class T>
struct StepProblem {
  const StepCall& call;
  const int64_t rows, width;  // of the gradient, without its time coordinate
  StepMatrix<T> x{}, grad{}, momentum{}, variance{}, x_time{}, grad_time{}, momentum_time{};

  HYPERBOLIC_INLINE StepProblem(const StepCall& call, const StepTensor& tensor)
      : call(call), rows(tensor.rows), width(tensor.width - call.has_time) {
    T* const numbers = static_cast<T*>(tensor.numbers);
    const int64_t variances = call.is_variance_wide ? tensor.width : 1;
    if (call.is_adam) variance = StepMatrix<T>{numbers, variances, variances};
    if (call.has_momentum_time) momentum_time = StepMatrix<T>{numbers, 1, 1};
    split(tensor.x, x, x_time), split(tensor.grad, grad, grad_time);
    if (call.has_momentum) split(tensor.momentum, momentum, momentum_time);
  }

  // Finds the space coordinates of the array at this address, and any time coordinate.
  HYPERBOLIC_INLINE void split(void* address, StepMatrix<T>& space, StepMatrix<T>& time) const {
    T* const first = static_cast<T*>(address);
    space = {first + call.has_time, width + call.has_time, width};
    if (call.has_time) time = {first, space.stride, 1};
  }

  // Returns the point that this row of the gradient moves.
  HYPERBOLIC_INLINE int64_t point(int64_t row) const {
    return call.point_of ? clamp(call.point_of[row], 0, call.points - 1) : row;
  }

  // Computes a row's step from its dot products, in the call's geometry.
  template <class Real>
  HYPERBOLIC_INLINE Stepped<Real> step(const StepRule& rule, const Ball<Real>& ball,
                                       const Frame<Real>& frame,
                                       const RowNumbers<Real>& numbers) const {
    if (call.space.geometry == GeometryName::kBall) {
      const OnBall<Real> at(ball, frame, call.follows_geodesic);
      return step_at(at, rule, numbers.variance, call.is_adam);
    }
    constexpr double kRounding = kIsSingle<T> ? 0x1p-19 : 0x1p-48;
    const OnHyperboloid<Real> at(ball, frame, numbers, momentum_time.first, kRounding);
    return step_at(at, rule, numbers.variance, call.is_adam);
  }
};

}  // namespace hyperbolic
