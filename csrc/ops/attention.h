// The kernels "attention" and "attention_backward": their arguments, formulas and precision.
//
// A point x of the hyperboloid has a height g and a rise h:
//
//   g = sqrt(1 + c|x|^2),   h = |x|^2 / (1 + g) = (g - 1) / c.
//
// A query q and a key k at the distance d have t = sinh^2(sqrt(c) d / 2) / c. Their score is 4 t or
// d, and
//
//   size = h_q + g_q h_k,   t = (size - q.k) / 2,   logit = -scale score + bias.
//
// With the weights w of an online softmax, a row adds up S = sum w v and T = sum w g_v. It divides
// by the Minkowski norm n of that sum, and so gets its result o:
//
//   o = S / n,   n^2 = T^2 - c|S|^2.
//
// Scaling all the weights leaves o as it is. So the gradient of a logit lacks the term that a
// softmax usually subtracts. With a = dL/do . o,
//
//   dL/dS = (dL/do + c a o) / n,   dL/dT = -a g_o / n,   dL/dlogit = w (dL/dS . v + dL/dT g_v),
//   dt/dq = (q g_k / g_q - k) / 2,   dt/dc = -(h_q - h_k)^2 / (4 g_q g_k).
//
// Far from the origin, both t and n^2 are small differences of large terms. So each row is first
// taken in float32, and taken again in float64 if it exceeds one of the `AttentionLimits`. That
// choice rests only on the keys to which the row gives a weight, so a hidden key cannot change even
// its rounding.
//
// The gradients of a row's logits add up to 0, so their computed sum, the residual, shows their
// error. If that is not small beside the gradients of a group of rows, as in a tight cluster, the
// backward pass takes that whole group again in float64. There it also takes the residual out.
//
// A point that is out of range, such as a NaN, counts as the origin, with NaN for its logits. So it
// spoils only the rows that see it. A row that sees a point which is only out of float32's narrower
// range is taken again in float64.
#pragma once

#include "arguments.h"

namespace hyperbolic {

// kernels/triton/ repeats these. The first five are multiplied by the call's `slack`.
struct AttentionLimits {
  // This bounds the size of a logit's terms, times the root of the length of their dot product.
  // Their rounding errors then reach about 3e-5, and move the result by no more than that.
  static constexpr double kLogitSize = 512;
  // This bounds the absolute value of a row's largest logit, which includes its bias.
  static constexpr double kLargestLogit = 128;
  // This bounds T^2 / n^2, by which n^2 magnifies the errors of its terms.
  static constexpr double kCancellation = 12;
  // These bound the estimated error of a gradient, as a fraction of its norm. The bias's is
  // stricter, since the gradient of a broadcast bias is a sum of the terms that are judged.
  static constexpr double kGradientError = 2e-4, kBiasGradientError = 1e-4;
  // The contract allows gradients ten times the error of results. So the CPU keeps a row's backward
  // pass in float32 up to these multiples of kLogitSize and kCancellation.
  static constexpr double kLogitSizesInBackward = 4, kCancellationsInBackward = 8;
  // With its largest logit so bounded, a float32 row gives no weight to a key whose bias is below
  // this. So it treats that key as hidden, as a mask of the dtype's least number means it to be.
  static constexpr double kHidingBias = -8192;
  // If n^2 / T^2 is below this, rounding hides n even in float64. It is then taken to be the
  // weights' total, as it is for a single point.
  static constexpr double kHiddenNorm2 = 0x1p-46;

  // Returns whether no product of a point's terms can overflow, or in float32 underflow.
  static constexpr double kMostNorm2InFloat64 = 1e150;
  static HYPERBOLIC_INLINE bool is_in_range(double norm2, double c, bool in_float32) {
    if (in_float32) return norm2 == 0 || (norm2 >= 1e-20 && norm2 <= 1e20 && c * norm2 <= 1e8);
    return norm2 <= kMostNorm2InFloat64 && c * norm2 <= kMostNorm2InFloat64;
  }

  // The t of a close pair is all that is left of far larger terms. Float32 leaves such a pair to
  // float64, unless its points are equal, and float64 measures it from their differences. For the
  // distance, whose root magnifies the error, 2 t is close below these fractions of `size`.
  static constexpr double kCloseInFloat32 = 0x1p-8, kCloseInFloat64 = 0x1p-38;
  // This larger fraction holds for the distance if the points are in float64. For both scores it
  // also holds where scale * size * dscore/dt exceeds kSteepLogit, so that a logit would be 1e-6
  // off.
  static constexpr double kCloseIfSteep = 0x1p-16, kSteepLogit = 0x1p31;
};

struct Attention {
  Array x, k, v;  // (B, N, D), (G, M, D), (G, M, E); each run of B / G items shares k and v
  // (K, N, M), with any strides, or not given. In uint8 it is 0 for a hidden key, and otherwise it
  // is the bias. Item b takes the matrix b / mask_run % K.
  Array mask;
  int64_t mask_run;
  Scalar given_scale, given_c;
  bool is_distance, is_causal;
  double slack;  // how many times the error of float32 the result can afford, for its dtype
  Array out;     // (B, N, E); only the forward kernel has it
  // The forward kernel writes these two, if they are given, for the backward kernel.
  Array midpoints;  // (B, N, E): a copy of `out`
  // (B, N, 2): a row's largest logit, and 1 / n for weights that are 1 at that logit. 1 / n is -1
  // for a row whose backward pass needs float64.
  Array statistics;
  Array grad, grad_x, grad_k, grad_v;
  Array grad_mask;                                  // (B, N, M), zeroed by the caller, if wanted
  double *grad_scale = nullptr, *grad_c = nullptr;  // one for each item, if wanted

  HYPERBOLIC_INLINE Attention(Arguments& arguments, bool is_forward) {
    x = arguments.stored_points("x", {kAny, kAny, kAny});
    k = arguments.stored_points("k", {kAny, kAny, width()});
    v = arguments.stored_points("v", {k.size[0], keys(), kAny});
    require(k.size[0] > 0 && items() % k.size[0] == 0, "k", "has the wrong number of items");
    require(is_single() == (k.dtype != Dtype::kFloat64), "k", "has the wrong dtype");
    require(is_single() == (v.dtype != Dtype::kFloat64), "v", "has the wrong dtype");
    mask = arguments.strided("mask", {kAny, rows(), keys()}, kOptional);
    require(mask.dtype <= Dtype::kUint8 && mask.size[0] > 0, "mask", "is empty, or holds integers");
    mask_run = int64_t(arguments.number("mask_run"));
    require(mask_run > 0, "mask_run", "must be positive");
    given_scale = arguments.scalar("scale", items());
    given_c = arguments.scalar("c", items());
    const char* const score = arguments.text("score");
    is_distance = strcmp(score, "distance") == 0;
    require(is_distance || strcmp(score, "lorentzian") == 0, "score", "is unknown");
    is_causal = arguments.number("is_causal");
    slack = arguments.number("slack");

    const Dtype dtype = is_single() ? Dtype::kFloat32 : Dtype::kFloat64;
    const Sizes of_result{items(), rows(), value_width()};
    const Presence saved = is_forward ? kOptional : kRequired;
    midpoints = arguments.dense("midpoints", of_result, dtype, saved);
    statistics = arguments.dense("statistics", {items(), rows(), 2}, dtype, saved);
    if (is_forward) {
      out = arguments.dense("out", of_result, dtype);
      return;
    }
    grad = arguments.dense("grad", of_result, dtype);
    grad_x = arguments.dense("grad_x", {items(), rows(), width()}, dtype);
    grad_k = arguments.dense("grad_k", {k.size[0], keys(), width()}, dtype);
    grad_v = arguments.dense("grad_v", {k.size[0], keys(), value_width()}, dtype);
    grad_mask = arguments.dense("grad_mask", {items(), rows(), keys()}, dtype, kOptional);
    grad_scale = arguments.vector<double>("grad_scale", items(), kOptional);
    grad_c = arguments.vector<double>("grad_c", items(), kOptional);
  }

  HYPERBOLIC_INLINE int64_t items() const { return x.size[0]; }
  HYPERBOLIC_INLINE int64_t rows() const { return x.size[1]; }
  HYPERBOLIC_INLINE int64_t keys() const { return k.size[1]; }
  HYPERBOLIC_INLINE int64_t width() const { return x.size[2]; }
  HYPERBOLIC_INLINE int64_t value_width() const { return v.size[2]; }
  HYPERBOLIC_INLINE int64_t group_size() const { return items() / k.size[0]; }
  HYPERBOLIC_INLINE bool is_single() const { return x.dtype != Dtype::kFloat64; }
  HYPERBOLIC_INLINE int64_t mask_item(int64_t item) const { return item / mask_run % mask.size[0]; }

  HYPERBOLIC_INLINE double scale(int64_t item) const { return given_scale.at(item); }
  HYPERBOLIC_INLINE double c(int64_t item) const { return given_c.at(item); }

  // Returns how many keys a row may see, from the first on.
  HYPERBOLIC_INLINE int64_t keys_for(int64_t row) const {
    return is_causal ? smaller(row + 1, keys()) : keys();
  }
};

}  // namespace hyperbolic
