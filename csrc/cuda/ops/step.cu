// An optimiser's step in CUDA. ops/step.h has its arguments, and formulas/steps.h explains the
// frame of x, g and m, and the scalar work.
//
// The lanes divide the rows as cuda/turns.h describes, and pass over each three times. The first
// pass finds the multiples of x in the gradient and the momentum. The second takes the dot products
// of what is left. The third writes the new point and momentum in place.
#include "cuda/turns.h"
#include "ops/step.h"

namespace hyperbolic::cuda {

template <class T>
class StepGroup : Turns {
 public:
  HYPERBOLIC_DEVICE StepGroup(const StepProblem& p, RowPlan plan) : Turns(plan, p.rows()), p_(p) {}

  HYPERBOLIC_DEVICE void run() {
    const Products whole =
        add_up([](double x, double g, double m) { return Products{x * x, x * g, x * m}; });
    frame_.xx = whole.first;
    frame_.x_in_gradient = multiple_of_x(whole.second, frame_.xx);
    frame_.x_in_momentum = multiple_of_x(whole.third, frame_.xx);
    const Products across =
        add_up([](double, double g, double m) { return Products{g * g, g * m, m * m}; });
    frame_.gg = across.first, frame_.gm = across.second, frame_.mm = across.third;

    const int64_t row = has_row(my_turn_) ? row_at(my_turn_) : -1;
    const auto number = [&](const Array& array, bool is_by_row) -> double {
      return array.given && row >= 0 ? *array.at<T>(0, is_by_row ? row : p_.point(row)) : 0;
    };
    const RowNumbers<double> numbers{number(p_.variance, false), number(p_.grad_time, true),
                                     number(p_.momentum_time, false)};
    const Stepped<double> next = p_.step<T>(Ball<double>(p_.space, p_.space.c(0)), frame_, numbers);
    __syncwarp();  // Every lane has read its numbers.
    write(next);
  }

 private:
  static constexpr int kPacket = Packet<T>::kSize;

  struct Products {
    double first, second, third;
  };

  // Calls `use(at, x, g, m)` for this lane's packets, with the frame's multiples of x taken out of
  // g and m. A turn beyond the last row reads nothing, since another warp may be writing that row.
  template <class Use>
  HYPERBOLIC_DEVICE void for_each_packet(int turn, Use use) const {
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

  // Returns three sums over the coordinates of the row that this lane owns.
  template <class Terms>
  HYPERBOLIC_DEVICE Products add_up(Terms terms) const {
    Products mine{};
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
      collect(turn, sum.first, mine.first);
      collect(turn, sum.second, mine.second);
      collect(turn, sum.third, mine.third);
    }
    return mine;
  }

  HYPERBOLIC_DEVICE void write(const Stepped<double>& mine) const {
#pragma unroll 1
    for (int turn = 0; turn < turns_; ++turn) {
      const auto shared = [&](const InFrame<double>& v) {
        return InFrame<double>{of_turn(turn, v.x), of_turn(turn, v.g), of_turn(turn, v.m)};
      };
      const InFrame<double> of_x = shared(mine.x), of_momentum = shared(mine.momentum);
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
      fill(p_.variance, mine.variance);
      fill(p_.x_time, mine.x_time);
      fill(p_.momentum_time, mine.momentum_time);
    }
  }

  const StepProblem& p_;
  Frame<double> frame_{};  // of the row that this lane owns
};

template <class T>
__global__ __launch_bounds__(kThreads) void step_kernel(const __grid_constant__ StepProblem p,
                                                        RowPlan plan) {
  StepGroup<T>(p, plan).run();
}

void launch_step(Arguments& arguments, const Context& context) {
  const StepProblem p = read_op<StepProblem>(arguments);
  launch_rows(step_kernel<float>, step_kernel<double>, p, p.width(), context);
}

HYPERBOLIC_REGISTER(Step, "step", launch_step);

}  // namespace hyperbolic::cuda
