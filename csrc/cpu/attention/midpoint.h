// The last step of a row of attention, which scales its weighted sum back onto the hyperboloid.
#pragma once

#include "cpu/attention/points.h"

namespace hyperbolic::attention {
namespace {

// A row's result, and what the backward pass needs to know of it. ops/attention.h has the symbols.
struct RowResult {
  const double* midpoint;  // Zeros fill its last vector.
  double largest_logit;
  double inverse_norm;  // 1 / n, or 0 if the row sees nothing
  double cancellation;  // T^2 / n^2
  bool is_norm_hidden;  // whether n was replaced by the weights' total
  bool has_one_weight;  // whether the other weights are too small to change that total

  RowResult() = default;

  // `space` is S, which becomes the midpoint, and `height` is T.
  RowResult(double* space, int64_t width, double height, double total, double largest, double c)
      : midpoint(space), largest_logit(largest), has_one_weight(total == 1) {
    const double space2 = sum_lanes(sum_over_vectors(width, [&](int64_t at, auto lanes) {
      return load(space + at, lanes) * load(space + at, lanes);
    }));
    const double norm2 = height * height - c * space2;
    is_norm_hidden = norm2 < AttentionLimits::kHiddenNorm2 * height * height;
    inverse_norm = total == 0 ? 0 : 1 / (is_norm_hidden ? total : square_root(norm2));
    cancellation = is_norm_hidden ? INFINITY : height * height / norm2;
    for_each_vector<double>(width, [&](int64_t at, auto lanes) {
      store(space + at, load(space + at, lanes) * inverse_norm);
    });
  }

  // Writes the result, and whatever the call saves for its backward pass.
  void write(const Attention& p, int64_t item, int64_t row, InFloat64 passes) const {
    const auto values = [&](int64_t at) { return load(midpoint + at); };
    write_row<double>(p.out, item, row, values);
    if (p.midpoints.given) write_row<double>(p.midpoints, item, row, values);
    if (!p.statistics.given) return;
    const bool is_used = passes != InFloat64::kBothPasses;
    const double statistics[kLanes<double>] = {is_used ? largest_logit : 0,
                                               is_used ? inverse_norm : -1};
    write_row<double>(p.statistics, item, row, [&](int64_t) { return load(statistics); });
  }

  // Returns what `write` saved of a row in float32. `room` receives the midpoint.
  static RowResult saved(const Attention& p, int64_t item, int64_t row, double* room) {
    const float *from = p.midpoints.at<float>(item, row), *kept = p.statistics.at<float>(item, row);
    for_each_vector<double>(p.value_width(), [&](int64_t at, auto lanes) {
      store(room + at, load_as<double>(from + at, lanes));
    });
    RowResult result{};
    result.midpoint = room, result.largest_logit = kept[0], result.inverse_norm = kept[1];
    return result;
  }
};

}  // namespace
}  // namespace hyperbolic::attention
