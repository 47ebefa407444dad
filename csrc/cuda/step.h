// An optimiser's step.
#pragma once

#include "cuda/turns.h"
#include "step_problem.h"

namespace hyperbolic::cuda {

template <class T>
class StepGroup : Turns {
 public:
  __device__ __forceinline__ StepGroup(const StepProblem& p, RowPlan plan)
      : Turns(plan, p.rows()), p_(p) {}

  __device__ __forceinline__ void run() {
    const Products whole =
        add_up([](double x, double g, double m) { return Products{x * x, x * g, x * m}; });
    frame_.xx = whole.first;
    frame_.x_in_gradient = multiple_of_x(whole.second, frame_.xx);
    frame_.x_in_momentum = multiple_of_x(whole.third, frame_.xx);
    const Products across =
        add_up([](double, double g, double m) { return Products{g * g, g * m, m * m}; });
    frame_.gg = across.first, frame_.gm = across.second, frame_.mm = across.third;

    const int64_t row = has_row(own_turn_) ? row_at(own_turn_) : -1;
    const auto number = [&](const Array& array, bool is_by_row) -> double {
      return array.given && row >= 0 ? *array.at<T>(0, is_by_row ? row : p_.point(row)) : 0;
    };
    const RowNumbers<double> numbers{number(p_.variance, false), number(p_.grad_time, true),
                                     number(p_.momentum_time, false)};
    const Stepped<double> next = p_.step<T>(Ball<double>(p_.space), frame_, numbers);
    __syncwarp();  // Every lane has read its numbers.
    write(next);
  }

 private:
  static constexpr int kPacket = Packet<T>::kSize;

  struct Products {
    double first, second, third;
  };

  // Calls `use(at, x, g, m)` for this lane's packets, with the frame's multiples of x taken out. A
  // spare turn reads nothing, since another warp may be writing the last row.
  template <class Use>
  __device__ __forceinline__ void for_each_packet(int turn, Use use) const {
    const int64_t row = row_at(turn), point = p_.point(row), width = has_row(turn) ? p_.width() : 0;
    const double in_gradient = of_turn(turn, frame_.x_in_gradient);
    const double in_momentum = of_turn(turn, frame_.x_in_momentum);
#pragma unroll 1
    for (int64_t at = lane_ * kPacket; at < width; at += lanes_ * kPacket) {
      const Packet<T> xs = load(p_.x.at<T>(0, point), at, width);
      const Packet<T> gs = load(p_.grad.at<T>(0, row), at, width);
      const Packet<T> ms =
          p_.momentum.given ? load(p_.momentum.at<T>(0, point), at, width) : Packet<T>{};
      double x[kPacket], g[kPacket], m[kPacket];
#pragma unroll
      for (int e = 0; e < kPacket; ++e) {
        x[e] = xs[e];
        g[e] = ::fma(-in_gradient, x[e], double(gs[e]));
        m[e] = ::fma(-in_momentum, x[e], double(ms[e]));
      }
      use(at, x, g, m);
    }
  }

  template <class Terms>
  __device__ __forceinline__ Products add_up(Terms terms) const {
    Products own{};
#pragma unroll 1
    for (int turn = 0; turn < turns_; ++turn) {
      Products sum{};
      for_each_packet(turn, [&](int64_t, const double* x, const double* g, const double* m) {
#pragma unroll
        for (int e = 0; e < kPacket; ++e) {
          const Products more = terms(x[e], g[e], m[e]);
          sum = {sum.first + more.first, sum.second + more.second, sum.third + more.third};
        }
      });
      collect(turn, sum.first, own.first);
      collect(turn, sum.second, own.second);
      collect(turn, sum.third, own.third);
    }
    return own;
  }

  __device__ __forceinline__ void write(const Stepped<double>& own) const {
#pragma unroll 1
    for (int turn = 0; turn < turns_; ++turn) {
      const auto shared = [&](const InFrame<double>& v) {
        return InFrame<double>{of_turn(turn, v.x), of_turn(turn, v.g), of_turn(turn, v.m)};
      };
      const InFrame<double> of_x = shared(own.x), of_momentum = shared(own.momentum);
      const int64_t point = p_.point(row_at(turn));
      for_each_packet(turn, [&](int64_t at, const double* x, const double* g, const double* m) {
        const auto combine = [&](const InFrame<double>& of, const Array& into) {
          Packet<T> sum;
#pragma unroll
          for (int e = 0; e < kPacket; ++e) sum[e] = of.x * x[e] + of.g * g[e] + of.m * m[e];
          store(into.at<T>(0, point), at, p_.width(), sum);
        };
        combine(of_x, p_.x);
        if (p_.momentum.given) combine(of_momentum, p_.momentum);
      });
      const auto fill = [&](const Array& array, double number) {
        const T value = of_turn(turn, T(number));
        const int64_t width = array.given && has_row(turn) ? array.size[2] : 0;
#pragma unroll 1
        for (int64_t at = lane_; at < width; at += lanes_) array.at<T>(0, point)[at] = value;
      };
      fill(p_.variance, own.variance);
      fill(p_.x_time, own.x_time);
      fill(p_.momentum_time, own.momentum_time);
    }
  }

  const StepProblem& p_;
  Frame<double> frame_{};  // of this lane's own row
};

template <class T>
__global__ __launch_bounds__(kThreads) void step_kernel(const __grid_constant__ StepProblem p,
                                                        RowPlan plan) {
  StepGroup<T>(p, plan).run();
}

}  // namespace hyperbolic::cuda
