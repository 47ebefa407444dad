// What attention's backward pass keeps for each query of a strip, and the errors that this shows.
#pragma once

#include "cpu/attention/jobs.h"

namespace hyperbolic::attention {
namespace {

HYPERBOLIC_INLINE double square(double value) { return value * value; }

// Below, dz is the gradient of a logit, and w is its weight.
template <class T>
struct alignas(kScratchAlignment) RowNumbers {
  T is_used[kTile];  // It is 0 for a row that sees nothing, or whose result has the gradient 0.
  T largest[kTile];
  T grad_height[kTile], grad_total[kTile];
  T logit_factor[kTile];   // It is 0 if the result does not depend on the logits, and else 1.
  T height_factor[kTile];  // the sum of dL/dt g_k / 2
  T grad_scale[kTile], grad_c[kTile];
  // These estimate the errors. The first is the sum of dz, which would be 0 without rounding.
  T residual[kTile], grad_logit2[kTile], terms2[kTile];
  // These are sums of w, and of w times the sizes of the score's derivatives in a point, in the
  // scale, and in c.
  T total[kTile], point_lever[kTile], scale_lever[kTile], c_lever[kTile];
  T value_rise[kTile];  // the sum of w h_v

  // Adds a row's gradients of the scale and of c to the sums, and in float32 its squared errors.
  void add_to(GradientSums& sums, int i, double scale, double query_norm2) const {
    if (!is_used[i]) return;
    const double score = scale_lever[i] / double(total[i]), in_c = c_lever[i] / double(total[i]);
    sums.scale.value -= grad_scale[i] - residual[i] * score;
    sums.c.value -= scale * (grad_c[i] - residual[i] * in_c);
    if (!kIsSingle<T>) return;

    constexpr double kRounding = 0x1p-24;
    const double in_point = point_lever[i] / double(total[i]);
    // A score is off by a few roundings of its terms, and each weight by the scale times that.
    const double score_error = 4 * kRounding * (score + in_point * square_root(query_norm2) / 4);
    const double weight_error = scale * score_error + kRounding * (4 + ::fabs(double(largest[i])));
    // The residual can be small by chance, so the rounding of its terms is added to it.
    const double logit_error2 =
        square(residual[i]) + square(kRounding) * (double(grad_logit2[i]) + terms2[i] / 4);

    sums.logit_error2 += logit_error2;
    sums.grad_logit_norm2 += grad_logit2[i];
    sums.error2 += logit_error2 * square(scale * in_point / 2);
    sums.scale.error2 += logit_error2 * square(score) + grad_logit2[i] * square(score_error);
    sums.c.error2 += logit_error2 * square(scale * in_c) +
                     square(weight_error * grad_height[i] * value_rise[i] / 2);
  }
};

}  // namespace
}  // namespace hyperbolic::attention
