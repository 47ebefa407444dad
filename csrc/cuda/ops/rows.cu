// CUDA's kernel for every row op. ops/rows.h has its arguments, and formulas/row_shapes.h explains
// the vectors x, y, g and s, and what an op's formula does.
//
// A group of lanes takes the dot products of its rows together, as cuda/turns.h describes. Each
// lane evaluates the op's formula for the row that it owns. The group then writes each row's linear
// combination together.
#include "cuda/combination.h"
#include "cuda/turns.h"
#include "ops/rows.h"

namespace hyperbolic::cuda {

template <class T, class Op>
class RowGroup : Turns {
 public:
  HYPERBOLIC_DEVICE RowGroup(const RowProblem& p, RowPlan plan) : Turns(plan, p.rows()), p_(p) {}

  template <bool kForward>
  HYPERBOLIC_DEVICE void run() {
    const int64_t my_row = row_at(my_turn_);
    const Ball<double> ball(p_.space, p_.space.c(my_row));
    const Products products = take_products<!kForward && !Op::kGivesNumber>();
    Norms<double> norms{products.xx, length(products.xx, p_.x, my_row),          products.yy, 0, 0,
                        products.xy, Op::kTakesFactor ? p_.factor.at(my_row) : 0};
    if constexpr (Op::kTakesY) norms.y_length = length(products.yy, p_.y, my_row);
    if constexpr (Op::kShape == RowShape::kCombine) norms.x_margin = x_margin(norms, ball.c);
    const Op op(norms, ball);
    SDots<double> s_dots{};
    GradDots<double> dots{products.gx, products.gy, 0};
    if constexpr (Op::kFormsS) {
      k_ = op.k;
      take_s_dots<!kForward && !Op::kGivesNumber>(products, s_dots, dots.s);
    }

    const bool writes_number = lane_ < turns_ && has_row(my_turn_);
    if constexpr (kForward && Op::kGivesNumber) {
      if (writes_number) *p_.out.at<T>(0, my_row) = op.forward(s_dots).x;
    } else if constexpr (kForward) {
      // A point that is a sum of vectors must be rounded only once, so that it stays inside the
      // ball.
      combine<Op::kOfResult, !Op::kFormsS>(op.forward(s_dots), p_.out);
    } else {
      if constexpr (Op::kGivesNumber) dots.x = *p_.grad.at<T>(0, my_row);
      const RowGradients<double> grad = op.backward(s_dots, dots);
      if (p_.grad_c && writes_number) p_.grad_c[my_row] = grad.c;
      if (Op::kTakesFactor && p_.grad_factor && writes_number) p_.grad_factor[my_row] = grad.factor;
      if (p_.grad_x.given) combine<Op::kOfGradX, !Op::kNeedsExactS>(grad.x, p_.grad_x);
      if (Op::kTakesY && p_.grad_y.given)
        combine<Op::kOfGradY, !Op::kNeedsExactS>(grad.y, p_.grad_y);
    }
  }

 private:
  static constexpr int kPacket = Packet<T>::kSize;

  struct Products {
    double xx, yy, xy, gx, gy;
  };

  template <bool kIsUsed>
  HYPERBOLIC_DEVICE Packet<T> read(const Array& array, int64_t row, int64_t at) const {
    if constexpr (kIsUsed)
      return load(array.at<T>(0, row), at, array.size[2]);
    else
      return {};
  }

  // Returns a vector's length. The squares of floats cannot leave the range of a double.
  template <class Element>
  HYPERBOLIC_DEVICE double length(double norm2, int64_t width, Element element) const {
    return kIsSingle<T> ? square_root(norm2) : length_of(norm2, width, element);
  }

  HYPERBOLIC_DEVICE double length(double norm2, const Array& array, int64_t row) const {
    return length(norm2, array.size[2], [&](int64_t at) { return *array.at<T>(0, row, at); });
  }

  template <bool kWithGrad>
  HYPERBOLIC_DEVICE Products take_products() const {
    const int64_t width = Op::kGivesY && p_.y.size[2] > p_.x.size[2] ? p_.y.size[2] : p_.x.size[2];
    const int step = lanes_ * kPacket;
    Products mine{};
#pragma unroll 1
    for (int turn = 0; turn < turns_; ++turn) {
      const int64_t row = row_at(turn);
      Norm2<T> xx, yy;
      double xy = 0, gx = 0, gy = 0;
#pragma unroll 1
      for (int64_t at = lane_ * kPacket; at < width; at += kPacketsPerLane * step) {
        // This pass waits for memory, so it asks for several packets before it uses one.
        Packet<T> xs[kPacketsPerLane], ys[kPacketsPerLane], gs[kPacketsPerLane];
#pragma unroll
        for (int n = 0; n < kPacketsPerLane; ++n) {
          xs[n] = read<true>(p_.x, row, at + n * step);
          ys[n] = read<Op::kTakesY>(p_.y, row, at + n * step);
          gs[n] = read<kWithGrad>(p_.grad, row, at + n * step);
        }
#pragma unroll
        for (int n = 0; n < kPacketsPerLane * kPacket; ++n) {
          const int packet = n / kPacket, e = n % kPacket;
          const double x = xs[packet][e], y = ys[packet][e], g = gs[packet][e];
          xx.add_square(x), yy.add_square(y);
          xy += x * y, gx += g * x, gy += g * y;
        }
      }
      // The compiler never drops a shuffle, so only the sums that the op needs are collected.
      collect(turn, xx.total, mine.xx);
      if (Op::kTakesY) collect(turn, yy.total, mine.yy);
      if (Op::kFormsS && (kIsSingle<T> || Op::kNeedsExactS)) collect(turn, xy, mine.xy);
      if (kWithGrad && !Op::kGivesY) collect(turn, gx, mine.gx);
      if (kWithGrad && Op::kTakesY) collect(turn, gy, mine.gy);
    }
    return mine;
  }

  HYPERBOLIC_DEVICE double x_margin(const Norms<double>& norms, double c) const {
    if constexpr (kIsSingle<T>) {
      return 1 - c * norms.xx;
    } else {
      SplitNorm2<double> mine;
#pragma unroll 1
      for (int turn = 0; turn < turns_; ++turn) {
        const double size = of_turn(turn, norms.x_length);
        SplitNorm2<double> sum;
        for (int64_t at = lane_; at < p_.x.size[2]; at += lanes_) {
          sum.add_square(*p_.x.at<T>(0, row_at(turn), at), size);
        }
        collect(turn, sum.high, mine.high);
        collect(turn, sum.low, mine.low);
      }
      return mine.margin(c);
    }
  }

  // Takes the dot products of s = x + k y. For float32 rows, those of x and y have 29 bits to
  // spare, and these are derived from them. s is formed element by element only if it is small
  // beside its terms, or the rows are float64.
  template <bool kWithGrad>
  HYPERBOLIC_DEVICE void take_s_dots(const Products& of, SDots<double>& mine, double& my_gs) const {
    mine.xs = of.xx + k_ * of.xy;
    mine.ys = of.xy + k_ * of.yy;
    mine.ss = mine.xs + k_ * mine.ys;
    my_gs = of.gx + k_ * of.gy;
    const bool is_accurate = kIsSingle<T> && mine.ss > 0x1p-10 * of.xx;
#pragma unroll 1
    for (int turn = 0; turn < turns_; ++turn) {
      const bool is_wanted = !is_accurate && turn == my_turn_;
      if (!__ballot_sync(~0u, is_wanted)) continue;
      const int64_t row = row_at(turn);
      const double k = of_turn(turn, k_);
      double ss = 0, xs = 0, ys = 0, gs = 0;
#pragma unroll 1
      for (int64_t at = lane_ * kPacket; at < p_.x.size[2]; at += lanes_ * kPacket) {
        const Packet<T> x = read<true>(p_.x, row, at), y = read<true>(p_.y, row, at);
        const Packet<T> g = read<kWithGrad>(p_.grad, row, at);
#pragma unroll
        for (int e = 0; e < kPacket; ++e) {
          const double s = ::fma(k, double(y[e]), double(x[e]));
          ss += s * s, xs += x[e] * s, ys += y[e] * s, gs += g[e] * s;
        }
      }
      ss = sum_lanes(ss, lanes_);
      xs = sum_lanes(xs, lanes_);
      ys = sum_lanes(ys, lanes_);
      if (kWithGrad) gs = sum_lanes(gs, lanes_);
      if (is_wanted) mine = {ss, xs, ys, 0}, my_gs = gs;
    }
    const T *x = p_.x.at<T>(0, row_at(my_turn_)), *y = p_.y.at<T>(0, row_at(my_turn_));
    mine.s_length = length(mine.ss, p_.x.size[2],
                           [&](int64_t at) { return ::fma(k_, double(y[at]), double(x[at])); });
  }

  template <int kVectors, bool kMayNarrow>
  HYPERBOLIC_DEVICE void combine(const Combination<double>& coefficients, const Array& into) const {
    const Combiner<T, kVectors, kMayNarrow> mine(coefficients, k_);
#pragma unroll 1
    for (int turn = 0; turn < turns_; ++turn) {
      const auto combiner = mine.passed_through([&](auto value) { return of_turn(turn, value); });
      const int64_t row = row_at(turn), width = has_row(turn) ? into.size[2] : 0;
#pragma unroll 1
      for (int64_t at = lane_ * kPacket; at < width; at += lanes_ * kPacket) {
        const Packet<T> x = read<has(kVectors, kX | kS)>(p_.x, row, at);
        const Packet<T> g = read<has(kVectors, kG)>(p_.grad, row, at);
        const Packet<T> y = read<has(kVectors, kY | kS)>(p_.y, row, at);
        store(into.at<T>(0, row), at, width, combiner.apply(g, x, y));
      }
    }
  }

  const RowProblem& p_;
  double k_ = 0;  // of the row that this lane owns
};

template <class T, template <class> class Op, bool kForward>
__global__ __launch_bounds__(kThreads) void row_kernel(const __grid_constant__ RowProblem p,
                                                       RowPlan plan) {
  RowGroup<T, Op<double>>(p, plan).template run<kForward>();
}

template <template <class> class Op, bool kForward>
void launch_row_op(Arguments& arguments, const Context& context) {
  const RowProblem p =
      read_op<RowProblem>(arguments, static_cast<const Op<double>*>(nullptr), kForward);
  const int64_t width = p.x.size[2] > p.y.size[2] ? p.x.size[2] : p.y.size[2];
  launch_rows(row_kernel<float, Op, kForward>, row_kernel<double, Op, kForward>, p, width, context);
}

}  // namespace hyperbolic::cuda

// Compiles both passes of a row op, and registers them.
#define HYPERBOLIC_ROW_OP(Op, name, geometry)                                        \
  HYPERBOLIC_REGISTER(Op, "rows " name " " geometry, cuda::launch_row_op<Op, true>); \
  HYPERBOLIC_REGISTER(Op##Backward, "rows_backward " name " " geometry,              \
                      cuda::launch_row_op<Op, false>)
