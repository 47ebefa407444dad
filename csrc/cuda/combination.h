// Applies a row op's linear combination of g, x, y and s = x + k y, a packet at a time.
// formulas/row_shapes.h explains those vectors.
//
// Most cards are far slower in float64. So if the op allows it, a packet of floats is first
// combined in float32. It is combined again in float64 only if its terms cancelled or left
// float32's range.
#pragma once

#include "cuda/memory.h"
#include "formulas/row_shapes.h"

namespace hyperbolic::cuda {

template <class T, int kVectors, bool kMayNarrow>
class Combiner {
 public:
  HYPERBOLIC_DEVICE Combiner(const Combination<double>& of, double k)
      : wide_(of),
        narrow_{narrow(of.g), narrow(of.x), narrow(of.y), narrow(of.s)},
        k_(k),
        k_high_(narrow(k)),
        k_low_(k - k_high_) {}

  // Returns a copy in which `pass` has been applied to each number in use. The kernel uses this to
  // broadcast one lane's coefficients to its group.
  template <class Pass>
  HYPERBOLIC_DEVICE Combiner passed_through(Pass pass) const {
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

  HYPERBOLIC_DEVICE Packet<T> apply(const Packet<T>& g, const Packet<T>& x,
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
  // This leaves an error of at most 4e-6 of the packet's size.
  static constexpr float kMostCancellation = 16;

  // Rounds a coefficient to float. One that would lose digits becomes NaN, which sends its packets
  // to float64.
  HYPERBOLIC_DEVICE static float narrow(double coefficient) {
    const float rounded = coefficient;
    return ::fabsf(rounded) < 0x1p-100f && coefficient != 0 ? NAN : rounded;
  }

  Combination<double> wide_;
  Combination<float> narrow_;
  double k_;
  float k_high_, k_low_;  // Their sum is k, to twice a float's precision.
};

}  // namespace hyperbolic::cuda
