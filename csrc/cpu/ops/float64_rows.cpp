// Three small kernels that compute in float64 on arrays of either float dtype. They serve the steps
// in hyperbolic/_ops/float64/, which only the CPU has kernels for.
//
//   row_dots   writes out (R): the dot product of each row of x (R, D) with that of y.
//   row_sums   writes out (R, D): the sum of the rows of x, y, z and w, each times its coefficient.
//              The later ones may be None, and numbers has a row of R coefficients for each other.
//              If out is (R, 1 + D), then one more row precedes those, and is its first column.
//   asinh      writes out (R): asinh(sqrt(c) x) / sqrt(c). Its derivatives in x and in c go to
//              slopes and of_c, if those are given.
#include "cpu/elementary.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"
#include "formulas/hyperboloid_pair.h"

namespace hyperbolic {

// Reads an argument of the shape of x, in either float dtype, or None.
HYPERBOLIC_INLINE Array floats_like(Arguments& arguments, const char* name, const Array& x) {
  const Argument* const given = arguments.find(name);
  return given && given->array.given ? arguments.points(name, {1, x.size[1], x.size[2]})
                                     : arguments.like(name, x);
}

struct RowDots {
  Array x, y;
  double* out;

  HYPERBOLIC_INLINE explicit RowDots(Arguments& arguments)
      : x(arguments.points("x", {1, kAny, kAny})),
        y(arguments.points("y", {1, x.size[1], x.size[2]})),
        out(arguments.vector<double>("out", x.size[1])) {}
};

struct RowSums {
  static constexpr int kMostTerms = 4;
  Array vectors[kMostTerms], numbers, out;
  int terms = 1, start;  // The sum begins in the column `start`.

  HYPERBOLIC_INLINE explicit RowSums(Arguments& arguments) {
    const Array& x = vectors[0] = arguments.points("x", {1, kAny, kAny});
    const char* const others[] = {"y", "z", "w"};
    for (const char* name : others) {
      const Array vector = floats_like(arguments, name, x);
      if (vector.given) vectors[terms++] = vector;
    }
    numbers = arguments.dense("numbers", {1, kAny, x.size[1]}, Dtype::kFloat64);
    start = numbers.size[1] > terms;
    require(numbers.size[1] == start + terms, "numbers", "must have a row for each vector");
    out = arguments.points("out", {1, x.size[1], start + x.size[2]});
  }
};

struct Asinh {
  Array x, out, slopes;
  double c, *of_c;

  HYPERBOLIC_INLINE explicit Asinh(Arguments& arguments)
      : x(arguments.dense("x", {1, 1, kAny}, Dtype::kFloat64)),
        out(arguments.points("out", {1, 1, x.size[2]})),
        slopes(arguments.like("slopes", out)),
        c(arguments.number("c")),
        of_c(arguments.vector<double>("of_c", x.size[2], kOptional)) {}
};

namespace {

// One row of an array, from some column on. Its dtype is tested at each access, which costs less
// than the access itself.
class FloatRow {
 public:
  HYPERBOLIC_INLINE FloatRow(const Array& array, int64_t row, int64_t column = 0) {
    if (array.given && array.dtype == Dtype::kFloat32) single_ = array.at<float>(0, row, column);
    if (array.given && array.dtype == Dtype::kFloat64) double_ = array.at<double>(0, row, column);
  }

  template <class Count>
  HYPERBOLIC_INLINE Vec<double> read(int64_t at, Count lanes) const {
    return single_ ? load_as<double>(single_ + at, lanes) : load(double_ + at, lanes);
  }

  template <class Count>
  HYPERBOLIC_INLINE void write(int64_t at, Vec<double> values, Count lanes) const {
    single_ ? store(single_ + at, values, lanes) : store(double_ + at, values, lanes);
  }

 private:
  float* single_ = nullptr;
  double* double_ = nullptr;
};

void run_row_dots(const RowDots& p, Span rows) {
  for (int64_t row = rows.start; row < rows.start + rows.count; ++row) {
    const FloatRow x(p.x, row), y(p.y, row);
    p.out[row] = sum_lanes(sum_over_vectors(p.x.size[2], [&](int64_t at, auto lanes) {
      return x.read(at, lanes) * y.read(at, lanes);
    }));
  }
}

void run_row_sums(const RowSums& p, Span rows) {
  const int terms = p.terms;
  for (int64_t row = rows.start; row < rows.start + rows.count; ++row) {
    const FloatRow x(p.vectors[0], row), y(p.vectors[1], row), z(p.vectors[2], row);
    const FloatRow w(p.vectors[3], row), out(p.out, row, p.start);
    if (p.start) FloatRow(p.out, row).write(0, *p.numbers.at<double>(0, 0, row), 1);
    const auto of = [&](int k) {
      return k < terms ? *p.numbers.at<double>(0, p.start + k, row) : 0;
    };
    const Vec<double> of_x = of(0), of_y = of(1), of_z = of(2), of_w = of(3);
    for_each_vector<double>(p.out.size[2] - p.start, [&](int64_t at, auto lanes) {
      Vec<double> sum = of_x * x.read(at, lanes);
      if (terms > 1) sum += of_y * y.read(at, lanes);
      if (terms > 2) sum += of_z * z.read(at, lanes);
      if (terms > 3) sum += of_w * w.read(at, lanes);
      out.write(at, sum, lanes);
    });
  }
}

void run_asinh(const Asinh& p, Span elements) {
  using Real = Vec<double>;
  const int64_t start = elements.start;
  const FloatRow x(p.x, 0, start), out(p.out, 0, start), slopes(p.slopes, 0, start);
  const Real root_c = square_root(Real(p.c));
  for_each_vector<double>(elements.count, [&](int64_t at, auto lanes) {
    const Real sinh = x.read(at, lanes), z = root_c * sinh * sign(sinh), cosh = cosh_of(z);
    const Real ratio = asinh_ratio(z, cosh);
    out.write(at, sinh * ratio, lanes);
    if (p.slopes.given) slopes.write(at, 1 / cosh, lanes);
    if (!p.of_c) return;
    // The closed form of the derivative in c cancels as z goes to 0, where a series takes over.
    const Real series =
        polynomial(z * z, -1. / 6, 3. / 20, -15. / 112, 35. / 288, -315. / 2816, 693. / 6656);
    const Real closed = sinh * (1 / cosh - ratio) / (2 * Real(p.c));
    store(p.of_c + start + at, select(z < 1. / 16, sinh * sinh * sinh * series, closed), lanes);
  });
}

}  // namespace

template <>
RowKernel<RowDots> compiled<HYPERBOLIC_SET, RowDots>(const RowDots&) {
  return run_row_dots;
}

template <>
RowKernel<RowSums> compiled<HYPERBOLIC_SET, RowSums>(const RowSums&) {
  return run_row_sums;
}

template <>
RowKernel<Asinh> compiled<HYPERBOLIC_SET, Asinh>(const Asinh&) {
  return run_asinh;
}

#if HYPERBOLIC_SET == 0
namespace {

// Gives each thread a span of the `count` rows or elements, each of which has this cost.
template <class Problem>
void launch_spans(const Problem& p, int64_t count, int64_t cost, const Context& context) {
  const auto kernel = compiled_for<Problem, RowKernel<Problem>>(context.set, p);
  const int workers = threads_for(context, count * cost / kLeastRowCostPerThread);
  run_in_parallel(context, workers, [&](int64_t worker) {
    const int64_t start = count * worker / workers;
    kernel(p, {start, count * (worker + 1) / workers - start});
  });
}

HYPERBOLIC_REGISTER(RowDots, "row_dots", [](Arguments& arguments, const Context& context) {
  const auto p = read_op<RowDots>(arguments);
  launch_spans(p, p.x.size[1], p.x.size[2], context);
});

HYPERBOLIC_REGISTER(RowSums, "row_sums", [](Arguments& arguments, const Context& context) {
  const auto p = read_op<RowSums>(arguments);
  prefer_huge_pages(p.out);
  launch_spans(p, p.out.size[1], p.out.size[2], context);
});

HYPERBOLIC_REGISTER(Asinh, "asinh", [](Arguments& arguments, const Context& context) {
  const auto p = read_op<Asinh>(arguments);
  launch_spans(p, p.x.size[2], 4, context);
});

}  // namespace
#endif

}  // namespace hyperbolic
