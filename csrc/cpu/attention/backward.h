// Attention's backward pass over a block of rows, in T. ops/attention.h has the formulas.
//
// Each tile takes five products: the scores again, the gradients of the weights, and those of the
// queries, the keys and the values. In float64, the forward pass is first taken again, since the
// results that it saved in float32 are not exact enough.
#pragma once

#include "cpu/attention/forward.h"
#include "cpu/attention/row_numbers.h"

namespace hyperbolic::attention {
namespace {

template <class T, bool kIsDistance>
class Backward {
 public:
  Backward(const Attention& p, Arena& arena)
      : p_(p), value_stride_(padded_stride(p.value_width())) {
    for (int s = 0; s < strips_for(p.rows()); ++s) {
      strips_[s].queries.allocate(arena, p);
      strips_[s].grad_space = arena.take<T>(kTile * value_stride_);
      strips_[s].grad_space_transposed = arena.take<T>(scratch_width(p.value_width()) * kTile);
      strips_[s].weighted_keys = arena.take<T>(scratch_width(p.width()) * kTile);
    }
    keys_.allocate(arena, p);
    scores_ = arena.take<ScoreTile<T, kIsDistance>>(1);
    grad_t_ = arena.take<T[kTile]>(kTile);
    grad_logits_ = arena.take<T[kTile]>(p.grad_mask.given ? kTile : 0);
    weighted_points_ = arena.take<T>(kTile * padded_stride(p.width()));
    weighted_grads_ = arena.take<T>(kTile * value_stride_);
    midpoint_ = arena.take<double>(value_stride_);
  }

  // `forward` is a forward pass in float64, which only a backward pass in float64 runs.
  template <class Again>
  void run(RowList block, Again& forward, GradientSums& sums) {
    const int strips = strips_for(block.count);
    for (int s = 0; s < strips; ++s) {
      strips_[s].queries.read(p_, block, s);
      strips_[s].rows = {};
    }
    const auto start = [&](int index, const RowResult& result) {
      start_row(strips_[index / kTile], index % kTile, result, sums);
    };
    if constexpr (kIsSingle<T>) {
      for (int index = 0; index < block.count; ++index)
        start(index, RowResult::saved(p_, block.item, block.rows[index], midpoint_));
    } else {
      forward.run(block,
                  [&](int index, const RowResult& result, InFloat64) { start(index, result); });
    }
    for (int s = 0; s < strips; ++s) start_strip(strips_[s]);

    double grad_x_norm2 = sweep(block, sums);
    if constexpr (!kIsSingle<T>) {
      if (residuals_show(block, grad_x_norm2)) {
        for (int s = 0; s < strips; ++s) aim_at_residuals(strips_[s]);
        grad_x_norm2 = sweep(block, sums);
      }
    }
    sums.grad_x_norm2 += grad_x_norm2;
    for (int s = 0; s < strips; ++s) {
      const PointTile<T>& q = strips_[s].queries.points;
      for (int i = 0; i < q.count; ++i)
        strips_[s].rows.add_to(sums, i, p_.scale(block.item), q.norm2[i]);
    }
  }

 private:
  struct Strip {
    Queries<T> queries;
    T *grad_space, *grad_space_transposed;  // dL/dS, as [query][coordinate] and the reverse
    T* weighted_keys;                       // the sum of dL/dt k / 2, as [coordinate][query]
    RowNumbers<T> rows;
  };

  // Takes all of the block's tiles, and returns the squared norm of its queries' gradients.
  double sweep(RowList block, GradientSums& sums) {
    Strip* const end = strips_ + strips_for(block.count);
    for_each_key_tile(p_, block, keys_, [&] {
      bool has_sums = false;
      for (Strip* strip = strips_; strip < end; ++strip) {
        if (!scores_->compute(p_, strip->queries, keys_)) continue;
        add_tile(*strip, has_sums);
        has_sums = true;
      }
      if (has_sums) finish_keys(p_.c(block.item), sums);
    });
    double norm2 = 0;
    for (Strip* strip = strips_; strip < end; ++strip) norm2 += write_queries(*strip);
    return norm2;
  }

  // Finds the gradients of a row's sums, from that of its result.
  void start_row(Strip& strip, int i, const RowResult& result, GradientSums& sums) {
    const int64_t item = strip.queries.list.item, width = p_.value_width();
    const double c = p_.c(item), *const o = result.midpoint;
    T* const grad_space = strip.grad_space + i * value_stride_;
    memset(grad_space, 0, scratch_width(width) * sizeof(T));
    with_point(p_.grad, item, strip.queries.list.rows[i], nullptr, [&](const auto* grad) {
      Vec<double> products = 0, products2 = 0, squares = 0;
      uint64_t is_nonzero = 0;
      for_each_vector<double>(width, [&](int64_t at, auto lanes) {
        const Vec<double> of_grad = load_as<double>(grad + at, lanes), of_o = load(o + at);
        products += of_grad * of_o;
        products2 += (of_grad * of_o) * (of_grad * of_o);
        squares += of_o * of_o;
        is_nonzero |= (!(of_grad == 0)).lanes();
      });
      if (!is_nonzero || result.inverse_norm == 0) return;
      const double a = sum_lanes(products), norm2 = sum_lanes(squares);
      const double of_norm = result.is_norm_hidden ? 0 : a, height2 = 1 + c * norm2;
      for_each_vector<double>(width, [&](int64_t at, auto lanes) {
        const Vec<double> sum = load_as<double>(grad + at, lanes) + c * of_norm * load(o + at);
        store(grad_space + at, sum * result.inverse_norm);
      });
      RowNumbers<T>& rows = strip.rows;
      rows.is_used[i] = 1;
      rows.largest[i] = result.largest_logit;
      rows.grad_height[i] = -of_norm * square_root(height2) * result.inverse_norm;
      rows.grad_total[i] = (of_norm - a) * result.inverse_norm;
      rows.logit_factor[i] = !result.has_one_weight;
      rows.terms2[i] = sum_lanes(products2) + (a * height2) * (a * height2);
      sums.c.value += of_norm * norm2 / 2;
    });
  }

  void start_strip(Strip& strip) {
    const int count = strip.queries.points.count, lanes = strip.queries.points.lanes();
    memset(strip.grad_space + count * value_stride_, 0,
           (lanes - count) * value_stride_ * sizeof(T));
    transpose(strip.grad_space, value_stride_, lanes, p_.value_width(), strip.grad_space_transposed,
              kTile);
    memset(strip.weighted_keys, 0, scratch_width(p_.width()) * kTile * sizeof(T));
  }

  // `has_sums` says whether an earlier strip has already met these keys.
  void add_tile(Strip& strip, bool has_sums) {
    const PointTile<T>&q = strip.queries.points, &k = keys_.keys, &v = keys_.values;
    for (int j = 0; j < k.lanes() && !has_sums; ++j) {
      key_factors_[j] = value_factors_[j] = 0;
      key_lengths_[j] = square_root(T(k.norm2[j]));
      inverse_heights_[j] = 1 / k.height[j];
    }
    multiply<T>({v[0], v.stride, 1}, strip.grad_space_transposed, kTile, grad_t_[0], kTile,
                {v.count, v.width, q.count}, false);
    for (int i = 0; i < q.lanes(); i += kLanes<T>)
      p_.grad_c ? find_gradients<true>(strip, i) : find_gradients<false>(strip, i);
    multiply<T>({k[0], 1, k.stride}, grad_t_[0], kTile, strip.weighted_keys, kTile,
                {k.width, k.count, q.count}, true);
    multiply<T>({grad_t_[0], kTile, 1}, q[0], q.stride, weighted_points_, q.stride,
                {k.count, q.count, q.width}, has_sums);
    multiply<T>({scores_->logits[0], kTile, 1}, strip.grad_space, value_stride_, weighted_grads_,
                value_stride_, {v.count, q.count, v.width}, has_sums);
    if (p_.grad_mask.given) add_mask_gradient(strip.queries.list);
  }

  // For one vector of queries, this replaces the logits by their weights, and dL/dS . v by
  // dL/dt / 2. It adds to the sums of the rows and of the keys.
  template <bool kNeedsC>
  void find_gradients(Strip& strip, int i) {
    const PointTile<T>&q = strip.queries.points, &k = keys_.keys, &v = keys_.values;
    RowNumbers<T>& rows = strip.rows;
    auto& scores = *scores_;
    const int64_t item = strip.queries.list.item;
    const Curvature<Vec<T>> curvature{Curvature<T>(T(p_.c(item)))};
    const Mask<T> is_used = load(rows.is_used + i) > 0;
    const Vec<T> rate = T(-p_.scale(item) / 2), largest = load(rows.largest + i);
    const Vec<T> grad_height = load(rows.grad_height + i), grad_total = load(rows.grad_total + i);
    const Vec<T> factor = load(rows.logit_factor + i), g = load(q.height + i), h = load(q.rise + i);
    const Vec<T> length = square_root(h * (1 + g)), c_factor = T(-0.25) / g;
    Vec<T> height_factor = 0, grad_scale = 0, grad_c = 0, residual = 0, grad_logit2 = 0;
    Vec<T> total = 0, point_lever = 0, scale_lever = 0, c_lever = 0, value_rise = 0;
    T(*const grad_t)[kTile] = grad_t_;
    T(*const grad_logits)[kTile] = p_.grad_mask.given ? grad_logits_ : nullptr;

    for (int j = 0, count = k.count; j < count; ++j) {
      const Vec<T> w = select(is_used, weight_of(load(scores.logits[j] + i), largest), Vec<T>(0));
      Vec<T> grad_w = load(grad_t[j] + i) + grad_height * v.height[j];
      if constexpr (!kIsSingle<T>) grad_w = (grad_w + grad_total) * factor;
      const Vec<T> dz = w * grad_w, score = scores.score(j, i);
      const Vec<T> slope = kIsDistance ? select(w == 0, w, scores.slope(j, i)) : scores.slope(j, i);
      const Vec<T> half_grad_t = dz * (rate * slope);
      store(scores.logits[j] + i, w);
      store(grad_t[j] + i, half_grad_t);
      if (grad_logits) store(grad_logits[j] + i, dz);
      key_factors_[j] += half_grad_t * g;
      value_factors_[j] += w * grad_height;
      height_factor += half_grad_t * k.height[j];
      grad_scale += dz * score;
      residual += dz;
      grad_logit2 += dz * dz;
      total += w;
      scale_lever += w * score;
      if constexpr (kIsSingle<T>) point_lever += w * slope * (length + key_lengths_[j]);
      if constexpr (kNeedsC) {
        const Vec<T> gap = h - k.rise[j];
        Vec<T> in_c = slope * (gap * c_factor) * (gap * inverse_heights_[j]);
        if constexpr (kIsDistance)
          in_c += Distance(larger<T>(scores.t(j, i), 0), score, slope).slope_in_c(curvature);
        grad_c += dz * in_c;
        c_lever += w * in_c;
        value_rise += w * v.rise[j];
      }
    }
    const auto add = [i](T* sums, Vec<T> terms) { store(sums + i, load(sums + i) + terms); };
    add(rows.height_factor, height_factor), add(rows.grad_scale, grad_scale);
    add(rows.grad_c, grad_c), add(rows.residual, residual), add(rows.grad_logit2, grad_logit2);
    add(rows.total, total), add(rows.point_lever, point_lever);
    add(rows.scale_lever, scale_lever), add(rows.c_lever, c_lever),
        add(rows.value_rise, value_rise);
  }

  void add_mask_gradient(RowList list) const {
    const auto write = [&](auto zero) {
      for (int i = 0; i < list.count; ++i) {
        auto* const to = p_.grad_mask.at<decltype(zero)>(list.item, list.rows[i], keys_.span.start);
        for (int j = 0; j < keys_.span.count; ++j) to[j] += grad_logits_[j][i];
      }
    };
    p_.is_single() ? write(float{}) : write(double{});
  }

  // Adds the block's part to the gradients of a tile of keys and values.
  void finish_keys(double c, GradientSums& sums) {
    const PointTile<T>&k = keys_.keys, &v = keys_.values;
    alignas(kScratchAlignment) T of_keys[kTile], of_values[kTile];
    for (int j = 0; j < k.lanes(); j += kLanes<T>) {
      store(of_keys + j, sum_each(key_factors_ + j) / load(k.height + j));
      store(of_values + j, sum_each(value_factors_ + j) / load(v.height + j));
    }
    for (int j = 0; j < k.count; ++j) {
      const T *const queries = weighted_points_ + j * k.stride, *const key = k[j];
      const T *const grads = weighted_grads_ + j * v.stride, *const value = v[j];
      const Vec<T> of_key = of_keys[j], of_value = T(c * of_values[j]);
      write_row<T, true>(sums.grad_k, 0, keys_.span.start + j,
                         [&](int64_t at) { return of_key * load(key + at) - load(queries + at); });
      write_row<T, true>(sums.grad_v, 0, keys_.span.start + j, [&](int64_t at) {
        return of_value * load(value + at) + load(grads + at);
      });
      sums.c.value += of_values[j] * v.norm2[j] / 2;
    }
  }

  // Writes the gradients of the queries, and returns their squared norm.
  double write_queries(const Strip& strip) {
    const PointTile<T>& q = strip.queries.points;
    const RowList list = strip.queries.list;
    transpose(strip.weighted_keys, kTile, int(q.width), q.count, weighted_points_, q.stride);
    double norm2 = 0;
    for (int i = 0; i < q.count; ++i) {
      const Vec<T> factor = strip.rows.height_factor[i] / q.height[i];
      Vec<T> squares = 0;
      write_row<T>(p_.grad_x, list.item, list.rows[i], [&](int64_t at) {
        const Vec<T> grad = factor * load(q[i] + at) - load(weighted_points_ + i * q.stride + at);
        squares += grad * grad;
        return grad;
      });
      norm2 += sum_lanes(squares);
    }
    return norm2;
  }

  // Returns whether the rows' residuals are a visible part of their gradients, even in float64.
  bool residuals_show(RowList block, double grad_x_norm2) const {
    double in_queries2 = 0, in_logits2 = 0, grad_logit2 = 0;
    for (int index = 0; index < block.count; ++index) {
      const RowNumbers<T>& rows = strips_[index / kTile].rows;
      const int i = index % kTile;
      if (!rows.is_used[i]) continue;
      // The score's gradient in q is no longer than its slope times sqrt(t (1 + c t)).
      const double t = rows.scale_lever[i] / rows.total[i] / 4;
      const double lever2 = kIsDistance ? 1 : 16 * ::fabs(t) * (1 + p_.c(block.item) * t);
      in_queries2 += square(rows.residual[i] * p_.scale(block.item)) * lever2;
      in_logits2 += square(rows.residual[i]);
      grad_logit2 += rows.grad_logit2[i];
    }
    const double limit2 = square(AttentionLimits::kBiasGradientError * p_.slack);
    return in_queries2 > limit2 * grad_x_norm2 ||
           (p_.grad_mask.given && in_logits2 > limit2 * grad_logit2);
  }

  // Sets the rows up for a second sweep, which adds the multiple of w that cancels each residual.
  void aim_at_residuals(Strip& strip) {
    RowNumbers<T>& rows = strip.rows;
    for (int i = 0; i < strip.queries.points.count; ++i) {
      memset(strip.grad_space + i * value_stride_, 0, value_stride_ * sizeof(T));
      rows.grad_height[i] = 0;
      rows.grad_total[i] = rows.is_used[i] ? -rows.residual[i] / rows.total[i] : 0;
    }
    memset(strip.grad_space_transposed, 0, p_.value_width() * kTile * sizeof(T));
  }

  const Attention& p_;
  const int64_t value_stride_;
  Strip strips_[kMostStrips];
  Keys<T> keys_;
  ScoreTile<T, kIsDistance>* scores_;
  T (*grad_t_)[kTile], (*grad_logits_)[kTile];
  // For each key, these are the sums of dL/dt q / 2 and of w dL/dS.
  T *weighted_points_, *weighted_grads_;
  // For each key, the lanes of these add up to the sums of dL/dt g_q / 2 and of w dL/dT.
  Vec<T> key_factors_[kTile], value_factors_[kTile];
  T key_lengths_[kTile], inverse_heights_[kTile];
  double* midpoint_;
};

}  // namespace
}  // namespace hyperbolic::attention
