// The formulas of an online softmax over the values of a row's pairs, or of a column's.
//
// A pair's term is exp(-(value - minimum) / temperature), where `minimum` is the least value that
// the row has met so far. So no term exceeds 1, and the sums are rescaled whenever the minimum
// falls. A term is computed as 2^-exponent.
#pragma once

#include <float.h>

#include "formulas/real.h"

namespace hyperbolic {

// The host cannot check a temperature on the device, so one that is out of range becomes NaN here.
HYPERBOLIC_INLINE double checked_temperature(double temperature) {
  return temperature > 0 && temperature < INFINITY ? temperature : NAN;
}

// Returns the exponent for each unit of a value, 1 / (temperature ln 2). It is clamped so that a
// product of 0 and infinity cannot occur.
template <class T>
HYPERBOLIC_INLINE T exponent_rate(double temperature) {
  constexpr double kMost = kIsSingle<T> ? 0x1p120 : 0x1p1000;
  const double rate = 1 / (kLn2 * temperature);
  return T(rate > kMost ? kMost : rate < 1 / kMost ? 1 / kMost : rate);
}

// Returns 2^-x for x from 0 to 126, and NaN for NaN. It is exactly 1 at 0.
template <class Real>
HYPERBOLIC_INLINE Real exp2_of_minus(Real x) {
  if constexpr (kIsSingle<Real>) {
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(-x));
    return x;
#else
    // Adding 1.5 * 2^23 rounds -x to an integer, and leaves that in the low bits. The polynomial is
    // a minimax fit of 2^rest, good to 1e-7.
    const Real shifted = Real(0x1.8p23) - x, rest = (Real(0x1.8p23) - shifted) - x;
    return power_of_two(shifted) * polynomial(rest, 1., 0.693146978, 0.240222421, 0.0555073375,
                                              0.00967151297, 0.00132647274);
#endif
  } else {
    return decay(kLn2 * x).left;
  }
}

// The term of a value that exceeds the minimum by `excess`. Its `weight` is 2^-exponent.
template <class Real>
struct SoftmaxTerm {
  Real exponent, weight;

  // A term too small to change any sum is 0. That spares the CPU subnormal numbers, which are slow.
  HYPERBOLIC_INLINE SoftmaxTerm(Real excess, Real rate) {
    const Real most = kIsSingle<Real> ? 64 : 512, all = excess * rate;
    exponent = select(all > most, most, all);
    weight = select(all > most, Real(0), exp2_of_minus(exponent));
  }
};

// Returns what one point's softmax adds to the weight of one of its pairs. `weight` is that of the
// point's nearest pair, whose value is `minimum`.
template <class Real>
HYPERBOLIC_INLINE Real softmax_weight(Real value, Real minimum, Real weight, Real rate) {
  // A GPU may meet a pair with its sides swapped, and round its value to just below the minimum. A
  // NaN value needs no care: it has made `weight` NaN already, unless that is 0.
  const Real excess = select(value > minimum, value - minimum, Real(0));
  return weight * SoftmaxTerm<Real>(excess, rate).weight;
}

// The sums over some of a point's pairs.
template <class Real>
struct Statistics {
  Real sum;     // of the terms
  Real moment;  // of the terms times their exponents, for the gradient of the temperature

  template <class Narrow>
  HYPERBOLIC_INLINE void add(const SoftmaxTerm<Narrow>& term) {
    sum += term.weight;
    moment += term.weight * term.exponent;
  }

  // Returns the sums relative to a lower minimum. `weight` and `exponent` are those of the old
  // minimum as a term under the new one.
  HYPERBOLIC_INLINE Statistics rescaled(Real weight, Real exponent) const {
    return {sum * weight, (moment + exponent * sum) * weight};
  }
};

// This is the minimum of no values. It is finite, so that it can be subtracted.
template <class T>
constexpr T kNoMinimum = kIsSingle<T> ? FLT_MAX : DBL_MAX;

// A softmax over some values, in float64. By default it has none.
struct Softmax {
  double minimum = kNoMinimum<double>;
  Statistics<double> sums{0, 0};

  // Returns the sums relative to a minimum that is at most this one.
  HYPERBOLIC_INLINE Statistics<double> sums_from(double lower, double rate) const {
    const SoftmaxTerm<double> rescaling(minimum - lower, rate);
    return sums.rescaled(rescaling.weight, rescaling.exponent);
  }

  // Returns the softmax over the values of both. `rate` is the temperature's `exponent_rate`.
  HYPERBOLIC_INLINE Softmax merged(const Softmax& other, double rate) const {
    const double lower = smaller(other.minimum, minimum);
    const Statistics<double> ours = sums_from(lower, rate), theirs = other.sums_from(lower, rate);
    return {lower, {ours.sum + theirs.sum, ours.moment + theirs.moment}};
  }

  // Returns the mean of (value - minimum) / temperature under the softmax's probabilities.
  HYPERBOLIC_INLINE double mean_excess() const { return kLn2 * sums.moment / sums.sum; }
};

// The choice between a softmax over some right answers and one over the wrong ones. No member is
// found as a difference from 1, so a tiny loss keeps its digits.
struct Choice {
  double loss;        // -log of the probability of the right answers
  double wrong;       // the probability of the wrong ones
  double of_softmax;  // the weight of the nearest wrong answer
  double slope;       // the loss's derivative in the temperature

  HYPERBOLIC_INLINE Choice(const Softmax& rights, const Softmax& wrongs, double temperature) {
    const double lead = (rights.minimum - wrongs.minimum) / temperature;
    const double log_odds = ::log(wrongs.sums.sum / rights.sums.sum) + lead;
    const double lesser_odds = ::exp(-::fabs(log_odds));
    loss = (log_odds > 0 ? log_odds : 0) + log_1p(lesser_odds);
    wrong = (log_odds > 0 ? 1 : lesser_odds) / (1 + lesser_odds);
    of_softmax = wrong == 0 ? 0 : -wrong / (wrongs.sums.sum * temperature);
    slope =
        wrong == 0 ? 0 : wrong * (wrongs.mean_excess() - rights.mean_excess() - lead) / temperature;
  }
};

}  // namespace hyperbolic
