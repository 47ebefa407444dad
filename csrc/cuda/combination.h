// A row op's linear combination of its vectors, a packet at a time.
//
// Most cards are far slower in float64. So a packet of floats is first combined in float32, and
// again in float64 only if its terms cancelled or left the range.
#pragma once

#include "cuda/memory.h"

namespace hyperbolic::cuda {

template <class T, int kVectors, bool kMayNarrow>
class Combiner {
 public:
  // s = x + k y
  __device__ __forceinline__ Combiner(const Combination<double>& of, double k)
      : wide_(of),
        narrow_{narrow(of.g), narrow(of.x), narrow(of.y), narrow(of.s)},
        k_(k),
        k_high_(narrow(k)),
        k_low_(k - k_high_) {}

  // A copy in which each number that counts has been through `pass`.
  template <class Pass>
  __device__ __forceinline__ Combiner passed_through(Pass pass) const {
    Combiner copy = *this;
    const auto pass_each = [&](auto& of) {
      if (has(kVectors, kG)) of.g = pass(of.g);
      if (has(kVectors, kX)) of.x = pass(of.x);
      if (has(kVectors, kY)) of.y = pass(of.y);
      if (has(kVectors, kS)) of.s = pass(of.s);
    };
    pass_each(copy.wide_);
    if (kNarrows) pass_each(copy.narrow_);
    if (has(kVectors, kS)) copy.k_ = pass(k_);
    if (has(kVectors, kS) && kNarrows) copy.k_high_ = pass(k_high_), copy.k_low_ = pass(k_low_);
    return copy;
  }

  __device__ __forceinline__ Packet<T> apply(const Packet<T>& g, const Packet<T>& x,
                                             const Packet<T>& y) const {
    Packet<T> result;
    if constexpr (kNarrows) {
      const Combination<float> sizes{::fabsf(narrow_.g), ::fabsf(narrow_.x), ::fabsf(narrow_.y),
                                     ::fabsf(narrow_.s)};
      float of_terms = 0, of_result = 0;
#pragma unroll
      for (int e = 0; e < result.kSize; ++e) {
        const float s = ::fmaf(k_low_, y[e], ::fmaf(k_high_, y[e], x[e]));
        result[e] = narrow_.template apply<kVectors>(g[e], x[e], y[e], s);
        of_terms +=
            sizes.template apply<kVectors>(::fabsf(g[e]), ::fabsf(x[e]), ::fabsf(y[e]), ::fabsf(s));
        of_result += ::fabsf(result[e]);
      }
      if (of_terms <= kMostCancellation * of_result && of_terms < INFINITY) return result;
    }
#pragma unroll
    for (int e = 0; e < result.kSize; ++e) {
      const double s = ::fma(k_, double(y[e]), double(x[e]));
      result[e] = wide_.template apply<kVectors>(g[e], x[e], y[e], s);
    }
    return result;
  }

 private:
  static constexpr bool kNarrows = kMayNarrow && kIsSingle<T>;
  static constexpr float kMostCancellation = 16;  // leaves an error of 4e-6 of the packet at most

  // NaN for one that would lose digits, which sends its packets to float64.
  __device__ __forceinline__ static float narrow(double coefficient) {
    const float rounded = coefficient;
    return ::fabsf(rounded) < 0x1p-100f && coefficient != 0 ? NAN : rounded;
  }

  Combination<double> wide_;
  Combination<float> narrow_;
  double k_;
  float k_high_, k_low_;
};

}  // namespace hyperbolic::cuda
