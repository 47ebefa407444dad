// The skeleton of every row op. A few lanes share a row; later passes find it in the L1 cache.
#pragma once

#include "cuda/memory.h"

namespace hyperbolic::cuda {

template <class T, class Op>
class RowGroup {
 public:
  using Traits = RowTraits<Op>;

  __device__ __forceinline__ RowGroup(const RowProblem& p, int lanes)
      : p_(p), lanes_(lanes), lane_(threadIdx.x % lanes) {
    const int64_t row = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / lanes;
    // Spare lanes repeat the last row, so that every shuffle has its whole warp.
    writes_ = row < p.rows();
    row_ = smaller(row, p.rows() - 1);
  }

  template <bool kForward>
  __device__ __forceinline__ void run() {
    const Ball<double> ball(p_.c.read(), p_.clip, p_.is_floored);
    Norms<double> norms{};
    measure(p_.x, norms.xx, norms.x_length);
    if constexpr (Traits::kTakesY) measure(p_.y, norms.yy, norms.y_length);
    if constexpr (Op::kShape == RowShape::kCombine) norms.x_margin = x_margin(norms, ball.c);
    const Op op(norms, ball);
    if constexpr (Traits::kMixes) k_ = op.k;
    MixDots<double> mix{};
    GradDots<double> dots{};
    constexpr bool kWithGrad = !kForward && !Traits::kGivesNumber;
    if constexpr (kWithGrad || Traits::kMixes) take_dots<kWithGrad>(mix, dots);
    if constexpr (Traits::kMixes) {
      mix.s_length = length(mix.ss, p_.x, [&](int64_t at) {
        return mixed(*p_.x.at<T>(0, row_, at), *p_.y.at<T>(0, row_, at));
      });
    }
    if (!writes_) return;

    if constexpr (kForward && Traits::kGivesNumber) {
      if (lane_ == 0) *p_.out.at<T>(0, row_) = op.forward(mix).x;
    } else if constexpr (kForward) {
      combine<Traits::kOfResult>(op.forward(mix), p_.out);
    } else {
      if constexpr (Traits::kGivesNumber) dots.x = *p_.grad.at<T>(0, row_);
      const RowGradients<double> grad = op.backward(mix, dots);
      if (p_.grad_x.given) combine<Traits::kOfGradX>(grad.x, p_.grad_x);
      if (Traits::kTakesY && p_.grad_y.given) combine<Traits::kOfGradY>(grad.y, p_.grad_y);
      if (p_.grad_c && lane_ == 0) p_.grad_c[row_] = grad.c;
    }
  }

 private:
  static constexpr int kPacket = Packet<T>::kSize;

  __device__ __forceinline__ double mixed(double x, double y) const { return ::fma(k_, y, x); }

  template <bool kIsUsed>
  __device__ __forceinline__ Packet<T> read(const Array& array, int64_t at) const {
    if constexpr (kIsUsed)
      return load(array.at<T>(0, row_), at, array.size[2]);
    else
      return {};
  }

  template <class Element>
  __device__ __forceinline__ double length(double norm2, const Array& array,
                                           Element element) const {
    if constexpr (kIsSingle<T>)
      return square_root(norm2);
    else
      return length_of(norm2, array.size[2], element);
  }

  __device__ __forceinline__ void measure(const Array& array, double& norm2, double& size) const {
    Norm2<T> sum;
#pragma unroll 4
    for (int64_t at = lane_ * kPacket; at < array.size[2]; at += lanes_ * kPacket) {
      const Packet<T> v = read<true>(array, at);
#pragma unroll
      for (int i = 0; i < kPacket; ++i) sum.add_square(v[i]);
    }
    norm2 = sum_lanes(sum.total, lanes_);
    size = length(norm2, array, [&](int64_t at) { return *array.at<T>(0, row_, at); });
  }

  __device__ __forceinline__ double x_margin(const Norms<double>& norms, double c) const {
    if constexpr (kIsSingle<T>) {
      return 1 - c * norms.xx;
    } else {
      SplitNorm2<double> sum;
      for (int64_t at = lane_; at < p_.x.size[2]; at += lanes_) {
        sum.add_square(*p_.x.at<T>(0, row_, at), norms.x_length);
      }
      return SplitNorm2<double>{sum_lanes(sum.high, lanes_), sum_lanes(sum.low, lanes_)}.margin(c);
    }
  }

  template <bool kWithGrad>
  __device__ __forceinline__ void take_dots(MixDots<double>& mix, GradDots<double>& dots) const {
    constexpr bool kWithX = Traits::kGivesX || Traits::kMixes, kWithY = Traits::kTakesY;
    for (int64_t at = lane_ * kPacket; at < (kWithX ? p_.x : p_.y).size[2];
         at += lanes_ * kPacket) {
      const Packet<T> g = read<kWithGrad>(p_.grad, at), x = read<kWithX>(p_.x, at),
                      y = read<kWithY>(p_.y, at);
#pragma unroll
      for (int i = 0; i < kPacket; ++i) {
        const double s = mixed(x[i], y[i]), wide_g = g[i];
        mix.ss += s * s, mix.xs += x[i] * s, mix.ys += y[i] * s;
        dots.x += wide_g * x[i], dots.y += wide_g * y[i], dots.s += wide_g * s;
      }
    }
    const auto total = [&](bool is_used, double& sum) {
      sum = is_used ? sum_lanes(sum, lanes_) : 0;
    };
    total(Traits::kMixes, mix.ss), total(Traits::kMixes, mix.xs), total(Traits::kMixes, mix.ys);
    total(kWithGrad && kWithX, dots.x), total(kWithGrad && kWithY, dots.y);
    total(kWithGrad && Traits::kMixes, dots.s);
  }

  template <int kVectors>
  __device__ __forceinline__ void combine(const Combination<double>& of, const Array& into) const {
    for (int64_t at = lane_ * kPacket; at < into.size[2]; at += lanes_ * kPacket) {
      const Packet<T> g = read<has(kVectors, kG)>(p_.grad, at);
      const Packet<T> x = read<has(kVectors, kX | kS)>(p_.x, at);
      const Packet<T> y = read<has(kVectors, kY | kS)>(p_.y, at);
      Packet<T> result;
#pragma unroll
      for (int i = 0; i < kPacket; ++i) {
        result[i] = of.template apply<kVectors>(g[i], x[i], y[i], mixed(x[i], y[i]));
      }
      store(into.at<T>(0, row_), at, into.size[2], result);
    }
  }

  const RowProblem& p_;
  const int lanes_, lane_;
  int64_t row_;
  bool writes_;
  double k_ = 0;
};

template <class T, template <class> class Op, bool kForward>
__global__ __launch_bounds__(kThreads) void row_kernel(const __grid_constant__ RowProblem p,
                                                       int lanes) {
  RowGroup<T, Op<double>>(p, lanes).template run<kForward>();
}

}  // namespace hyperbolic::cuda
