// The skeleton of every row op. It takes one row per lane at a time, so that the scalar work, with
// its logarithms and exponentials, is vectorised too. The rows stay in cache between the passes.
#pragma once

#include "cpu/elementary.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace hyperbolic {
namespace {

template <class T, class Op>
class RowGroup {
 public:
  using Real = Vec<double>;
  using Traits = RowTraits<Op>;

  RowGroup(const RowProblem& p, int64_t first, int count) : p_(p), first_(first), count_(count) {}

  HYPERBOLIC_INLINE void run(const Ball<Real>& ball) {
    Norms<Real> norms{};
    measure<kX>(norms.xx, norms.x_length);
    if constexpr (Traits::kTakesY) measure<kY>(norms.yy, norms.y_length);
    if constexpr (Op::kShape == RowShape::kCombine) norms.x_margin = x_margin(norms, ball.c);
    const Op op(norms, ball);
    if constexpr (Traits::kMixes) k_ = op.k;
    MixDots<Real> mix{};
    GradDots<Real> dots{};
    if (p_.out.given) {
      take_dots<false>(mix, dots);
      forward(op.forward(mix));
    } else {
      take_dots<!Traits::kGivesNumber>(mix, dots);
      for (int r = 0; Traits::kGivesNumber && r < count_; ++r) dots.x.raw[r] = *row(p_.grad, r);
      backward(op.backward(mix, dots));
    }
  }

 private:
  static constexpr int kRows = kLanes<double>;

  HYPERBOLIC_INLINE void forward(const Combination<Real>& result) const {
    if constexpr (Traits::kGivesNumber) {
      for (int r = 0; r < count_; ++r) *row(p_.out, r) = result.x.raw[r];
    } else {
      combine<Traits::kOfResult>(result, p_.out);
    }
  }

  HYPERBOLIC_INLINE void backward(const RowGradients<Real>& grad) const {
    if (p_.grad_x.given) combine<Traits::kOfGradX>(grad.x, p_.grad_x);
    if (Traits::kTakesY && p_.grad_y.given) combine<Traits::kOfGradY>(grad.y, p_.grad_y);
    for (int r = 0; p_.grad_c && r < count_; ++r) p_.grad_c[first_ + r] = grad.c.raw[r];
  }

  HYPERBOLIC_INLINE T* row(const Array& array, int r) const { return array.at<T>(0, first_ + r); }

  // One row's vectors, read as `Number`s.
  template <class Number>
  struct Reader {
    const T *g, *x, *y;
    Vec<Number> k;

    // Zeros, and no read, for a vector that is not among `kUsed`.
    template <int kVector, int kUsed = kVector, class Count>
    HYPERBOLIC_INLINE Vec<Number> get(int64_t at, Count count) const {
      if constexpr (!has(kUsed, kVector))
        return 0;
      else if constexpr (kVector == kS)
        return get<kX>(at, count) + k * get<kY>(at, count);
      else
        return load_as<Number>((kVector == kG ? g : kVector == kX ? x : y) + at, count);
    }
  };

  // Spare lanes repeat the last row.
  template <class Number = double>
  HYPERBOLIC_INLINE Reader<Number> reader(int r) const {
    const int at = smaller(r, count_ - 1);
    return {row(p_.grad, at), row(p_.x, at), row(p_.y, at), k_.raw[r]};
  }

  template <class Lanes>
  HYPERBOLIC_INLINE Real sum_per_row(Lanes lanes) const {
    Real sums[kRows];
    for (int r = 0; r < kRows; ++r) sums[r] = r < count_ ? lanes(r) : Real(0);
    return sum_each(sums);
  }

  // Short rows advance together, so that no addition waits for the one before it. With long rows
  // that would defeat the processor's prefetcher.
  template <int kLeft, int kRight>
  HYPERBOLIC_INLINE Real dot() const {
    const int64_t width = (kRight == kY ? p_.y : p_.x).size[2];
    const auto term = [](const Reader<double>& row, int64_t at, auto count) {
      return row.template get<kLeft>(at, count) * row.template get<kRight>(at, count);
    };
    if (width > 32) {
      return sum_per_row([&](int r) {
        const auto row = reader(r);
        return sum_over_vectors(width,
                                [&](int64_t at, auto count) { return term(row, at, count); });
      });
    }
    Real sums[kRows] = {};
    for_each_vector<double>(width, [&](int64_t at, auto count) {
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) sums[r] += term(reader(r), at, count);
    });
    return sum_each(sums);
  }

  template <bool kWithGrad>
  HYPERBOLIC_INLINE void take_dots(MixDots<Real>& mix, GradDots<Real>& dots) const {
    if constexpr (Traits::kMixes) {
      Real ss[kRows], xs[kRows], ys[kRows], gx[kRows], gy[kRows], gs[kRows];
      for (int r = 0; r < kRows; ++r) {
        const auto row = reader(r);
        Real sums[6] = {};
        for_each_vector<double>(p_.x.size[2], [&](int64_t at, auto count) {
          const Real g = row.template get<kG, kWithGrad ? kG : 0>(at, count);
          const Real x = row.template get<kX>(at, count), y = row.template get<kY>(at, count);
          const Real s = x + row.k * y;
          sums[0] += s * s, sums[1] += x * s, sums[2] += y * s;
          sums[3] += g * x, sums[4] += g * y, sums[5] += g * s;
        });
        ss[r] = sums[0], xs[r] = sums[1], ys[r] = sums[2];
        gx[r] = sums[3], gy[r] = sums[4], gs[r] = sums[5];
      }
      mix = {sum_each(ss), sum_each(xs), sum_each(ys), 0};
      mix.s_length = length(mix.ss, p_.x, [this](int r, int64_t at) {
        return ::fma(k_.raw[r], row(p_.y, r)[at], row(p_.x, r)[at]);
      });
      if constexpr (kWithGrad) dots = {sum_each(gx), sum_each(gy), sum_each(gs)};
    } else if constexpr (kWithGrad && Traits::kGivesX) {
      dots.x = dot<kG, kX>();
    } else if constexpr (kWithGrad) {
      dots.y = dot<kG, kY>();
    }
  }

  template <class Element>
  HYPERBOLIC_INLINE Real length(Real norm2, const Array& array, Element element) const {
    Real lengths = square_root(norm2);
    for (int r = 0; !kIsSingle<T> && r < count_; ++r) {
      lengths.raw[r] =
          length_of(norm2.raw[r], array.size[2], [&](int64_t at) { return element(r, at); });
    }
    return lengths;
  }

  template <int kVector>
  HYPERBOLIC_INLINE void measure(Real& norm2, Real& size) const {
    const Array& array = kVector == kX ? p_.x : p_.y;
    if constexpr (kIsSingle<T>)
      norm2 = dot<kVector, kVector>();
    else
      norm2 = sum_per_row([&](int r) { return norm2_lanes(row(array, r), array.size[2]); });
    size = length(norm2, array, [&](int r, int64_t at) { return row(array, r)[at]; });
  }

  HYPERBOLIC_INLINE Real x_margin(const Norms<Real>& norms, Real c) const {
    if constexpr (kIsSingle<T>) return 1 - c * norms.xx;
    SplitNorm2<Real> rows[kLanes<double>];
    for (int r = 0; r < count_; ++r) {
      for_each_vector<double>(p_.x.size[2], [&](int64_t at, auto count) {
        rows[r].add_square(load_as<double>(row(p_.x, r) + at, count), norms.x_length.raw[r]);
      });
    }
    const Real high = sum_per_row([&](int r) { return rows[r].high; });
    return SplitNorm2<Real>{high, sum_per_row([&](int r) { return rows[r].low; })}.margin(c);
  }

  // Where the terms cannot cancel, they need no more than T's precision, if they fit its range.
  template <int kVectors>
  HYPERBOLIC_INLINE void combine(const Combination<Real>& of, const Array& into) const {
    if constexpr (kIsSingle<T> && Op::kShape != RowShape::kCombine) {
      const auto fits = [](Real v) {
        return select(v == 0, Real(1), v * v) > 0x1p-200 && v * v < 0x1p200;
      };
      if (!(!(fits(of.g) && fits(of.x) && fits(of.y) && fits(of.s))).lanes())
        return combine_as<T, kVectors>(of, into);
    }
    combine_as<double, kVectors>(of, into);
  }

  template <class Number, int kVectors>
  HYPERBOLIC_INLINE void combine_as(const Combination<Real>& all, const Array& into) const {
    for (int r = 0; r < count_; ++r) {
      const auto from = reader<Number>(r);
      const Combination<Vec<Number>> of{all.g.raw[r], all.x.raw[r], all.y.raw[r], all.s.raw[r]};
      T* to = row(into, r);
      for_each_vector<Number>(into.size[2], [&](int64_t at, auto count) {
        const auto g = from.template get<kG, kVectors>(at, count),
                   x = from.template get<kX, kVectors>(at, count);
        const auto y = from.template get<kY, kVectors>(at, count),
                   s = from.template get<kS, kVectors>(at, count);
        store(to + at, of.template apply<kVectors>(g, x, y, s), count);
      });
    }
  }

  const RowProblem& p_;
  const int64_t first_;
  const int count_;
  Real k_ = 0;
};

template <class T, template <class> class Op>
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // see HYPERBOLIC_INLINE
__attribute__((flatten))
#endif
void run_row_op(const RowProblem& p, Span rows) {
  const Ball<Vec<double>> ball(p.c.read(), p.clip, p.is_floored);
  for (int64_t done = 0; done < rows.count; done += kLanes<double>) {
    const int count = smaller<int64_t>(kLanes<double>, rows.count - done);
    RowGroup<T, Op<Vec<double>>>(p, rows.start + done, count).run(ball);
  }
}

void run_rows(const RowProblem& p, Span rows) {
  switch (p.op) {
#define X(name, Op)                                                      \
  case RowOp::k##Op:                                                     \
    return p.x.dtype == Dtype::kFloat32 ? run_row_op<float, Op>(p, rows) \
                                        : run_row_op<double, Op>(p, rows);
    HYPERBOLIC_ROW_OPS(X)
#undef X
  }
}

}  // namespace
}  // namespace hyperbolic
