// The CPU's kernel for every row op. ops/rows.h has its arguments, and formulas/row_shapes.h
// explains the vectors x, y, g and s, and what an op's formula does.
//
// The kernel takes a group of rows at a time, with as many rows as a vector has doubles. It
// computes their dot products, and gathers those so that each row has one lane. The op's formula,
// with its logarithms and exponentials, is then vectorised across the rows. Last, the kernel writes
// each row's linear combination. The rows stay in cache between these passes.
#include "ops/rows.h"

#include "cpu/elementary.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace hyperbolic {
namespace {

template <class T, class Op>
class RowGroup {
 public:
  using Real = Vec<double>;

  RowGroup(const RowProblem& p, int64_t first, int count) : p_(p), first_(first), count_(count) {}

  HYPERBOLIC_INLINE void run(const Ball<Real>& ball) {
    SDots<Real> s_dots{};
    GradDots<Real> dots{};
    if (p_.out.given) {
      const Op op = read<false>(ball, s_dots, dots);
      forward(op.forward(s_dots));
    } else {
      const Op op = read<!Op::kGivesNumber>(ball, s_dots, dots);
      for (int r = 0; Op::kGivesNumber && r < count_; ++r) dots.x.raw[r] = *row(p_.grad, r);
      backward(op.backward(s_dots, dots));
    }
  }

 private:
  static constexpr int kRows = kLanes<double>;
  // If the op's k is fixed, one pass takes all its dot products, unless the rows are float64 and
  // their norms need compensated sums.
  static constexpr bool kReadsOnce = kIsSingle<T> && Op::kHasFixedK;

  // Takes the dot products, and constructs the op's formula from the norms.
  template <bool kWithGrad>
  HYPERBOLIC_INLINE Op read(const Ball<Real>& ball, SDots<Real>& s_dots, GradDots<Real>& dots) {
    Norms<Real> norms{};
    for (int r = 0; Op::kTakesFactor && r < count_; ++r)
      norms.factor.raw[r] = p_.factor.at(first_ + r);
    if constexpr (kReadsOnce) {
      k_ = Op(norms, ball).k;
      take_s_dots<kWithGrad>(norms, s_dots, dots);
      return Op(norms, ball);
    }
    if constexpr (kIsSingle<T> && Op::kNeedsExactS) {
      measure_both(norms);
    } else {
      measure<kX>(norms.xx, norms.x_length);
      if constexpr (Op::kTakesY) measure<kY>(norms.yy, norms.y_length);
      if constexpr (Op::kNeedsExactS) norms.xy = dot<kX, kY>();
    }
    if constexpr (Op::kShape == RowShape::kCombine) norms.x_margin = x_margin(norms, ball.c);
    const Op op(norms, ball);
    if constexpr (Op::kFormsS) {
      k_ = op.k;
      if constexpr (kIsSingle<T> && Op::kMayExpandLargeS) {
        if (expand_s_dots(norms, s_dots)) return op;
      }
      take_s_dots<kWithGrad>(norms, s_dots, dots);
      is_s_large_ = is_large(s_dots, norms);
    } else if constexpr (kWithGrad && Op::kGivesX) {
      dots.x = dot<kG, kX>();
    } else if constexpr (kWithGrad) {
      dots.y = dot<kG, kY>();
    }
    return op;
  }

  HYPERBOLIC_INLINE void forward(const Combination<Real>& result) const {
    if constexpr (Op::kGivesNumber) {
      for (int r = 0; r < count_; ++r) *row(p_.out, r) = result.x.raw[r];
    } else {
      combine<Op::kOfResult>(result, p_.out);
    }
  }

  HYPERBOLIC_INLINE void backward(const RowGradients<Real>& grad) const {
    // This comes first, so that compilers move the logarithms of grad.c under the condition.
    if (p_.grad_c) store(p_.grad_c + first_, grad.c, count_);
    if (Op::kTakesFactor && p_.grad_factor) store(p_.grad_factor + first_, grad.factor, count_);
    if (Op::kFormsS && p_.grad_x.given && p_.grad_y.given) {
      combine_both(grad);
    } else {
      if (p_.grad_x.given) combine<Op::kOfGradX>(grad.x, p_.grad_x);
      if (Op::kTakesY && p_.grad_y.given) combine<Op::kOfGradY>(grad.y, p_.grad_y);
    }
  }

  HYPERBOLIC_INLINE T* row(const Array& array, int r) const { return array.at<T>(0, first_ + r); }

  // The row that the next group has in place r. Unless it is prefetched, memory stands idle during
  // the scalar work.
  struct NextRow {
    uintptr_t start;  // This is no pointer, since that row may be past the end.

    // A pass over several arrays prefetches as it goes, since so many requests at once would stall.
    HYPERBOLIC_INLINE void fetch(int64_t at) const {
      __builtin_prefetch(reinterpret_cast<const void*>(start + at * sizeof(T)));
    }
  };

  HYPERBOLIC_INLINE NextRow next(const Array& array, int r) const {
    return {uintptr_t(row(array, 0)) + (kRows + r) * array.stride[1] * sizeof(T)};
  }

  // Prefetches the start of a long row. The hardware prefetcher serves short rows, and the rest of
  // a long one.
  HYPERBOLIC_INLINE void fetch_ahead(const Array& array, int r) const {
    constexpr int64_t kLine = 64 / sizeof(T), kLeast = 4 * kLine, kMost = 16 * kLine;
    const int64_t size = smaller(array.size[2], kMost);
    if (size < kLeast) return;
    for (int64_t at = 0; at < size; at += kLine) next(array, r).fetch(at);
  }

  // Reads one row's vectors, converted to `Number`.
  template <class Number>
  struct Reader {
    const T *g, *x, *y;
    Vec<Number> k;

    // Where s nearly vanishes, every pass must round it in the same way. Otherwise its norm would
    // be that of another vector.
    HYPERBOLIC_INLINE Vec<Number> s(Vec<Number> at_x, Vec<Number> at_y) const {
      if constexpr (Op::kNeedsExactS && !kIsSingle<Number>)
        return exact_multiply_add(k, at_y, at_x);
      else
        return multiply_add(k, at_y, at_x);
    }

    // Gives zeros, and reads nothing, for a vector that is not in the set `kUsed`.
    template <int kVector, int kUsed = kVector, class Count>
    HYPERBOLIC_INLINE Vec<Number> get(int64_t at, Count count) const {
      if constexpr (!has(kUsed, kVector))
        return 0;
      else if constexpr (kVector == kS)
        return s(get<kX>(at, count), get<kY>(at, count));
      else
        return load_as<Number>((kVector == kG ? g : kVector == kX ? x : y) + at, count);
    }
  };

  // If the group has fewer rows than lanes, the spare lanes repeat the last row.
  template <class Number = double>
  HYPERBOLIC_INLINE Reader<Number> reader(int r) const {
    const int at = smaller(r, count_ - 1);
    return {row(p_.grad, at), row(p_.x, at), row(p_.y, at), k_.raw[kReadsOnce ? 0 : r]};
  }

  template <class Lanes>
  HYPERBOLIC_INLINE Real sum_per_row(Lanes lanes) const {
    Real sums[kRows];
    for (int r = 0; r < kRows; ++r) sums[r] = r < count_ ? lanes(r) : Real(0);
    return sum_each(sums);
  }

  // Returns the dot product of two vectors for each row. Short rows advance together, so that no
  // addition waits for the one before it. With long rows that would defeat the hardware prefetcher.
  template <int kLeft, int kRight>
  HYPERBOLIC_INLINE Real dot() const {
    const int64_t width = (kRight == kY ? p_.y : p_.x).size[2];
    const auto term = [](const Reader<double>& row, int64_t at, auto count) {
      return row.template get<kLeft>(at, count) * row.template get<kRight>(at, count);
    };
    if (width > 32) {
      return sum_per_row([&](int r) {
        const auto row = reader(r);
        if (kLeft == kG || kLeft == kRight)
          fetch_ahead(kLeft == kG ? p_.grad : kLeft == kX ? p_.x : p_.y, r);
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

  // One row's dot products, as lanes that are yet to be added up. Compilers drop those that an op
  // does not use.
  struct DotSums {
    Real xx, yy, xy, ss, xs, ys, gx, gy, gs;

    template <bool kWithGrad, class Count>
    HYPERBOLIC_INLINE void add(const Reader<double>& row, int64_t at, Count count) {
      const Real g = row.template get<kG, kWithGrad ? kG : 0>(at, count);
      const Real x = row.template get<kX>(at, count), y = row.template get<kY>(at, count);
      const Real s = row.s(x, y);
      xx += x * x, yy += y * y, xy += x * y;
      ss += s * s, xs += x * s, ys += y * s;
      gx += g * x, gy += g * y, gs += g * s;
    }
  };

  template <bool kWithGrad, bool kIsFirstPass>
  HYPERBOLIC_INLINE void take_sums(DotSums (&sums)[kRows]) const {
    // With few sums, each addition would wait for the one before it, so two rows advance together.
    constexpr int kTogether = kWithGrad ? 1 : 2;
#pragma GCC unroll 8
    for (int first = 0; first < kRows; first += kTogether) {
      DotSums running[kTogether] = {};
      for_each_vector<double>(p_.x.size[2], [&](int64_t at, auto count) {
        for (int r = first; r < first + kTogether; ++r) {
          if constexpr (kIsFirstPass) next(p_.x, r).fetch(at), next(p_.y, r).fetch(at);
          if constexpr (kWithGrad) next(p_.grad, r).fetch(at);
          running[r - first].template add<kWithGrad>(reader(r), at, count);
        }
      });
      for (int i = 0; i < kTogether; ++i) sums[first + i] = running[i];
    }
  }

  static HYPERBOLIC_INLINE Real per_row(const DotSums (&sums)[kRows], Real DotSums::* which) {
    Real lanes[kRows];
    for (int r = 0; r < kRows; ++r) lanes[r] = sums[r].*which;
    return sum_each(lanes);
  }

  // Takes xx, yy and xy in one pass. It is for float32 rows, whose squares need no care in float64.
  HYPERBOLIC_INLINE void measure_both(Norms<Real>& norms) const {
    DotSums sums[kRows];
    take_sums<false, true>(sums);
    norms.xx = per_row(sums, &DotSums::xx), norms.x_length = square_root(norms.xx);
    norms.yy = per_row(sums, &DotSums::yy), norms.y_length = square_root(norms.yy);
    norms.xy = per_row(sums, &DotSums::xy);
  }

  // Derives the dot products of s from those of x and y, which saves a second pass. Returns false
  // if s is too small for that in some row.
  HYPERBOLIC_INLINE bool expand_s_dots(const Norms<Real>& norms, SDots<Real>& s_dots) {
    s_dots.xs = norms.xx + k_ * norms.xy, s_dots.ys = norms.xy + k_ * norms.yy;
    s_dots.ss = s_dots.xs + k_ * s_dots.ys, s_dots.s_length = square_root(s_dots.ss);
    return is_s_large_ = is_large(s_dots, norms);
  }

  static HYPERBOLIC_INLINE bool is_large(const SDots<Real>& s_dots, const Norms<Real>& norms) {
    return !(64 * s_dots.ss < norms.xx).lanes();
  }

  template <bool kWithGrad>
  HYPERBOLIC_INLINE void take_s_dots(Norms<Real>& norms, SDots<Real>& s_dots,
                                     GradDots<Real>& dots) const {
    DotSums sums[kRows];
    take_sums<kWithGrad, kReadsOnce>(sums);
    const auto total = [&](Real DotSums::* which) { return per_row(sums, which); };
    if constexpr (kReadsOnce) norms.xx = total(&DotSums::xx), norms.yy = total(&DotSums::yy);
    s_dots = {total(&DotSums::ss), total(&DotSums::xs), total(&DotSums::ys), 0};
    s_dots.s_length = length(s_dots.ss, p_.x, [this](int r, int64_t at) {
      return ::fma(k_.raw[r], row(p_.y, r)[at], row(p_.x, r)[at]);
    });
    if constexpr (kWithGrad) dots = {total(&DotSums::gx), total(&DotSums::gy), total(&DotSums::gs)};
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

  // Returns 1 - c|x|^2. For float64 rows that takes a further pass, in twice their precision.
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

  // Where the terms of a combination cannot cancel, float32 rows can be combined in float32,
  // provided that the coefficients fit its range.
  static constexpr bool kMayStaySingle = kIsSingle<T> && Op::kShape != RowShape::kCombine;

  HYPERBOLIC_INLINE bool may_round_s() const { return !Op::kNeedsExactS || is_s_large_; }

  static HYPERBOLIC_INLINE bool fits_single(const Combination<Real>& of) {
    const auto fits = [](Real v) {
      return select(v == 0, Real(1), v * v) > 0x1p-200 && v * v < 0x1p200;
    };
    return !(!(fits(of.g) && fits(of.x) && fits(of.y) && fits(of.s))).lanes();
  }

  template <int kVectors>
  HYPERBOLIC_INLINE void combine(const Combination<Real>& of, const Array& into) const {
    if constexpr (kMayStaySingle) {
      if (may_round_s() && fits_single(of)) return combine_as<T, kVectors>(of, into);
    }
    combine_as<double, kVectors>(of, into);
  }

  template <class Number, int kVectors>
  HYPERBOLIC_INLINE void combine_as(const Combination<Real>& all, const Array& into) const {
    for (int r = 0; r < count_; ++r) {
      const auto from = reader<Number>(r);
      const Combination<Vec<Number>> of{all.g.raw[r], all.x.raw[r], all.y.raw[r], all.s.raw[r]};
      T* to = row(into, r);
      fetch_ahead(into, r);
      for_each_vector<Number>(into.size[2], [&](int64_t at, auto count) {
        const auto g = from.template get<kG, kVectors>(at, count),
                   x = from.template get<kX, kVectors>(at, count);
        const auto y = from.template get<kY, kVectors>(at, count),
                   s = from.template get<kS, kVectors>(at, count);
        store(to + at, of.template apply<kVectors>(g, x, y, s), count);
      });
    }
  }

  // Writes both gradients in one pass, since reading the rows costs as much as combining them.
  HYPERBOLIC_INLINE void combine_both(const RowGradients<Real>& grad) const {
    if constexpr (kMayStaySingle) {
      if (may_round_s() && fits_single(grad.x) && fits_single(grad.y))
        return combine_both_as<T>(grad);
    }
    combine_both_as<double>(grad);
  }

  template <class Number>
  HYPERBOLIC_INLINE void combine_both_as(const RowGradients<Real>& grad) const {
    for (int r = 0; r < count_; ++r) {
      const auto from = reader<Number>(r);
      const Combination<Vec<Number>> of_x{grad.x.g.raw[r], grad.x.x.raw[r], 0, grad.x.s.raw[r]};
      const Combination<Vec<Number>> of_y{grad.y.g.raw[r], 0, grad.y.y.raw[r], grad.y.s.raw[r]};
      T *to_x = row(p_.grad_x, r), *to_y = row(p_.grad_y, r);
      const NextRow ahead_x = next(p_.grad_x, r), ahead_y = next(p_.grad_y, r);
      for_each_vector<Number>(p_.x.size[2], [&](int64_t at, auto count) {
        const auto g = from.template get<kG, Op::kOfGradX>(at, count);
        const auto x = from.template get<kX>(at, count), y = from.template get<kY>(at, count);
        const auto s = from.s(x, y);
        ahead_x.fetch(at), ahead_y.fetch(at);
        store(to_x + at, of_x.template apply<Op::kOfGradX>(g, x, y, s), count);
        store(to_y + at, of_y.template apply<Op::kOfGradY>(g, x, y, s), count);
      });
    }
  }

  const RowProblem& p_;
  const int64_t first_;
  const int count_;
  Real k_ = 0;
  bool is_s_large_ = false;  // whether s is large beside x in every row
};

template <class T, template <class> class Op>
HYPERBOLIC_FLATTEN void run_row_op(const RowProblem& p, Span rows) {
  const Ball<Vec<double>> ball(p.space, p.space.c(rows.start));
  for (int64_t done = 0; done < rows.count; done += kLanes<double>) {
    const int count = smaller<int64_t>(kLanes<double>, rows.count - done);
    RowGroup<T, Op<Vec<double>>>(p, rows.start + done, count).run(ball);
  }
}

}  // namespace

#if HYPERBOLIC_SET == 0
template <class Op, bool kForward>
void launch_row_op(Arguments& arguments, const Context& context) {
  const RowProblem p = read_op<RowProblem>(arguments, static_cast<const Op*>(nullptr), kForward);
  for (const Array* result : {&p.out, &p.grad_x, &p.grad_y}) prefer_huge_pages(*result);
  const auto kernel = compiled_for<Op, RowKernel<RowProblem>>(context.set, p);
  launch_rows(p, p.x.size[2] + p.y.size[2], kernel, context);
}
#endif

}  // namespace hyperbolic

// Compiles a row op for this unit's instruction set, and registers both of its passes.
#define HYPERBOLIC_ROW_OP(Op, name, geometry)                                               \
  template <>                                                                               \
  RowKernel<RowProblem> compiled<HYPERBOLIC_SET, Op<double>>(const RowProblem& p) {         \
    return p.x.dtype == Dtype::kFloat32 ? run_row_op<float, Op> : run_row_op<double, Op>;   \
  }                                                                                         \
  HYPERBOLIC_REGISTER_ONCE(Op, "rows " name " " geometry, launch_row_op<Op<double>, true>); \
  HYPERBOLIC_REGISTER_ONCE(Op##Backward, "rows_backward " name " " geometry,                \
                           launch_row_op<Op<double>, false>)
