// The skeleton of every row op.
#pragma once

#include "cuda/combination.h"
#include "cuda/turns.h"

namespace hyperbolic::cuda {

template <class T, class Op>
class RowGroup : Turns {
 public:
  using Traits = RowTraits<Op>;

  __device__ __forceinline__ RowGroup(const RowProblem& p, RowPlan plan)
      : Turns(plan, p.rows()), p_(p) {}

  template <bool kForward>
  __device__ __forceinline__ void run() {
    const Ball<double> ball(p_.space);
    const int64_t own = row_at(own_turn_);
    const Products products = take_products<!kForward && !Traits::kGivesNumber>();
    Norms<double> norms{products.xx, length(products.xx, p_.x, own), products.yy, 0, 0,
                        products.xy};
    if constexpr (Traits::kTakesY) norms.y_length = length(products.yy, p_.y, own);
    if constexpr (Op::kShape == RowShape::kCombine) norms.x_margin = x_margin(norms, ball.c);
    const Op op(norms, ball);
    MixDots<double> mix{};
    GradDots<double> dots{products.gx, products.gy, 0};
    if constexpr (Traits::kMixes) {
      k_ = op.k;
      find_mix<!kForward && !Traits::kGivesNumber>(products, mix, dots.s);
    }

    const bool writes_number = lane_ < turns_ && has_row(own_turn_);
    if constexpr (kForward && Traits::kGivesNumber) {
      if (writes_number) *p_.out.at<T>(0, own) = op.forward(mix).x;
    } else if constexpr (kForward) {
      // A point that is a sum must be rounded only once, to stay inside the ball.
      combine<Traits::kOfResult, !Traits::kMixes>(op.forward(mix), p_.out);
    } else {
      if constexpr (Traits::kGivesNumber) dots.x = *p_.grad.at<T>(0, own);
      const RowGradients<double> grad = op.backward(mix, dots);
      if (p_.grad_c && writes_number) p_.grad_c[own] = grad.c;
      if (p_.grad_x.given) combine<Traits::kOfGradX, !kNeedsExactS<Op>>(grad.x, p_.grad_x);
      if (Traits::kTakesY && p_.grad_y.given)
        combine<Traits::kOfGradY, !kNeedsExactS<Op>>(grad.y, p_.grad_y);
    }
  }

 private:
  static constexpr int kPacket = Packet<T>::kSize;

  struct Products {
    double xx, yy, xy, gx, gy;
  };

  template <bool kIsUsed>
  __device__ __forceinline__ Packet<T> read(const Array& array, int64_t row, int64_t at) const {
    if constexpr (kIsUsed)
      return load(array.at<T>(0, row), at, array.size[2]);
    else
      return {};
  }

  template <class Element>
  __device__ __forceinline__ double length(double norm2, int64_t width, Element element) const {
    if constexpr (kIsSingle<T>)
      return square_root(norm2);
    else
      return length_of(norm2, width, element);
  }

  __device__ __forceinline__ double length(double norm2, const Array& array, int64_t row) const {
    return length(norm2, array.size[2], [&](int64_t at) { return *array.at<T>(0, row, at); });
  }

  template <bool kWithGrad>
  __device__ __forceinline__ Products take_products() const {
    const int64_t width =
        Traits::kGivesY && p_.y.size[2] > p_.x.size[2] ? p_.y.size[2] : p_.x.size[2];
    const int step = lanes_ * kPacket;
    Products own{};
#pragma unroll 1
    for (int turn = 0; turn < turns_; ++turn) {
      const int64_t row = row_at(turn);
      Norm2<T> xx, yy;
      double xy = 0, gx = 0, gy = 0;
#pragma unroll 1
      for (int64_t at = lane_ * kPacket; at < width; at += kAtOnce * step) {
        // This pass waits for memory, so it asks for several packets before it uses one.
        Packet<T> xs[kAtOnce], ys[kAtOnce], gs[kAtOnce];
#pragma unroll
        for (int n = 0; n < kAtOnce; ++n) {
          xs[n] = read<true>(p_.x, row, at + n * step);
          ys[n] = read<Traits::kTakesY>(p_.y, row, at + n * step);
          gs[n] = read<kWithGrad>(p_.grad, row, at + n * step);
        }
#pragma unroll
        for (int n = 0; n < kAtOnce * kPacket; ++n) {
          const int packet = n / kPacket, e = n % kPacket;
          const double x = xs[packet][e], y = ys[packet][e], g = gs[packet][e];
          xx.add_square(x), yy.add_square(y);
          xy += x * y, gx += g * x, gy += g * y;
        }
      }
      // The compiler keeps every shuffle, and so only the sums that are collected.
      collect(turn, xx.total, own.xx);
      if (Traits::kTakesY) collect(turn, yy.total, own.yy);
      if (Traits::kMixes && (kIsSingle<T> || kNeedsExactS<Op>)) collect(turn, xy, own.xy);
      if (kWithGrad && !Traits::kGivesY) collect(turn, gx, own.gx);
      if (kWithGrad && Traits::kTakesY) collect(turn, gy, own.gy);
    }
    return own;
  }

  __device__ __forceinline__ double x_margin(const Norms<double>& norms, double c) const {
    if constexpr (kIsSingle<T>) {
      return 1 - c * norms.xx;
    } else {
      SplitNorm2<double> own;
#pragma unroll 1
      for (int turn = 0; turn < turns_; ++turn) {
        const double size = of_turn(turn, norms.x_length);
        SplitNorm2<double> sum;
        for (int64_t at = lane_; at < p_.x.size[2]; at += lanes_) {
          sum.add_square(*p_.x.at<T>(0, row_at(turn), at), size);
        }
        collect(turn, sum.high, own.high);
        collect(turn, sum.low, own.low);
      }
      return own.margin(c);
    }
  }

  // The products with s = x + k y. Those of floats have 29 bits to spare, so they give these too,
  // unless s is small beside its terms. Only then is it formed element by element.
  template <bool kWithGrad>
  __device__ __forceinline__ void find_mix(const Products& of, MixDots<double>& own,
                                           double& own_gs) const {
    own.xs = of.xx + k_ * of.xy;
    own.ys = of.xy + k_ * of.yy;
    own.ss = own.xs + k_ * own.ys;
    own_gs = of.gx + k_ * of.gy;
    const bool is_accurate = kIsSingle<T> && own.ss > 0x1p-10 * of.xx;
#pragma unroll 1
    for (int turn = 0; turn < turns_; ++turn) {
      const bool is_wanted = !is_accurate && turn == own_turn_;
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
      if (is_wanted) own = {ss, xs, ys, 0}, own_gs = gs;
    }
    const T *x = p_.x.at<T>(0, row_at(own_turn_)), *y = p_.y.at<T>(0, row_at(own_turn_));
    own.s_length = length(own.ss, p_.x.size[2],
                          [&](int64_t at) { return ::fma(k_, double(y[at]), double(x[at])); });
  }

  template <int kVectors, bool kMayNarrow>
  __device__ __forceinline__ void combine(const Combination<double>& coefficients,
                                          const Array& into) const {
    const Combiner<T, kVectors, kMayNarrow> own(coefficients, k_);
#pragma unroll 1
    for (int turn = 0; turn < turns_; ++turn) {
      const auto combiner = own.passed_through([&](auto value) { return of_turn(turn, value); });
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
  double k_ = 0;  // of this lane's own row
};

template <class T, template <class> class Op, bool kForward>
__global__ __launch_bounds__(kThreads) void row_kernel(const __grid_constant__ RowProblem p,
                                                       RowPlan plan) {
  RowGroup<T, Op<double>>(p, plan).template run<kForward>();
}

}  // namespace hyperbolic::cuda
