// The terms of a softmax over distances. Each is exp(-(value - least) / temperature), where `least`
// is the least value of its row or column so far, so that none exceeds 1.
#pragma once

#include "formulas/real.h"

namespace hyperbolic {

// Halvings of a term for each unit of its value. The limits keep 0 and infinity from meeting.
template <class T>
HYPERBOLIC_INLINE T halving_rate(double temperature) {
  constexpr double kMost = kIsSingle<T> ? 0x1p120 : 0x1p1000;
  const double rate = 1 / (kLn2 * temperature);
  return T(rate > kMost ? kMost : rate < 1 / kMost ? 1 / kMost : rate);
}

// 2^-x for x from 0 to 126, or NaN. It is exactly 1 at 0.
template <class Real>
HYPERBOLIC_INLINE Real halved(Real x) {
  if constexpr (kIsSingle<Real>) {
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(-x));
    return x;
#else
    // Adding 1.5 * 2^23 rounds -x, and leaves it in the low bits. The fit is minimax, to 1e-7.
    const Real shifted = Real(0x1.8p23) - x, rest = (Real(0x1.8p23) - shifted) - x;
    return power_of_two(shifted) * polynomial(rest, 1., 0.693146978, 0.240222421, 0.0555073375,
                                              0.00967151297, 0.00132647274);
#endif
  } else {
    return decay(kLn2 * x).left;
  }
}

template <class Real>
struct SoftmaxTerm {
  Real halvings, weight;

  // A term that no sum can feel is 0. That spares the CPU subnormal numbers, which are slow.
  HYPERBOLIC_INLINE SoftmaxTerm(Real excess, Real rate) {
    const Real most = kIsSingle<Real> ? 64 : 512, all = excess * rate;
    halvings = select(all > most, most, all);
    weight = select(all > most, Real(0), halved(halvings));
  }
};

// A point's part in the gradient of one of its pairs: `weight` is that of its nearest pair.
template <class Real>
HYPERBOLIC_INLINE Real softmax_weight(Real value, Real least, Real weight, Real rate) {
  // A GPU may meet a pair from its other side, and round it to just below the least. A NaN has
  // spoilt the weight already, unless that is 0.
  const Real excess = select(value > least, value - least, Real(0));
  return weight * SoftmaxTerm<Real>(excess, rate).weight;
}

// The sums over some of a point's pairs.
template <class Real>
struct Tally {
  Real sum;     // of the terms
  Real moment;  // of the terms times their halvings, for the gradient of the temperature

  template <class Narrow>
  HYPERBOLIC_INLINE void add(const SoftmaxTerm<Narrow>& term) {
    sum += term.weight;
    moment += term.weight * term.halvings;
  }

  // When the least value falls, `weight` and `halvings` are those of the old one as a term.
  HYPERBOLIC_INLINE Tally rescaled(Real weight, Real halvings) const {
    return {sum * weight, (moment + halvings * sum) * weight};
  }
};

}  // namespace hyperbolic
