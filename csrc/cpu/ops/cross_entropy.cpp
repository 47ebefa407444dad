// The finishing step of `cross_entropy` on the CPU. ops/cross_entropy.h has its arguments and its
// formulas. Only the right answers' distances are compiled for each instruction set.
#include "ops/cross_entropy.h"

#include "cpu/softmax.h"

namespace hyperbolic {

using Measure = double (*)(const CrossEntropy& p, int64_t segment, int64_t row, int64_t column);

namespace {

template <class T>
HYPERBOLIC_INLINE double exact_norm2(const T* point, int64_t width) {
  if constexpr (kIsSingle<T>) {
    return sum_lanes(sum_over_vectors(width, [&](int64_t at, auto lanes) {
      const Vec<double> v = load_as<double>(point + at, lanes);
      return v * v;
    }));
  } else {
    return sum_lanes(norm2_lanes(point, width));
  }
}

// Returns the value of one pair, in float64.
template <class T, class Geometry>
double measure(const CrossEntropy& p, int64_t segment, int64_t row, int64_t column) {
  const TwoRows<T> points{p.x.at<T>(segment, row), p.y.at<T>(segment, column), p.width()};
  const double xx = exact_norm2(points.x, p.width()), yy = exact_norm2(points.y, p.width());
  return Geometry(p.space, p.space.c(segment)).exact(points, xx, yy).value(p.squared);
}

}  // namespace

template <>
Measure compiled<HYPERBOLIC_SET, CrossEntropy>(const CrossEntropy& p) {
  const auto in_geometry = [&](auto number) -> Measure {
    using T = decltype(number);
    const bool is_ball = p.space.geometry == GeometryName::kBall;
    return is_ball ? measure<T, Ball<double>> : measure<T, Hyperboloid<double>>;
  };
  return p.x.dtype == Dtype::kFloat32 ? in_geometry(float()) : in_geometry(double());
}

#if HYPERBOLIC_SET == 0
namespace {

// The members of a column, as a linked list of rows that ends in -1.
struct LinkedMembers : UnsharedMembers {
  int64_t first;
  const int64_t* next;

  template <class Use>
  void for_each(Use use) const {
    for (int64_t row = first; row >= 0; row = next[row]) use(row);
  }
};

template <class T>
Totals finish_columns(const CrossEntropy& p, const Context& context) {
  const int64_t rows = p.x.size[1], columns = p.y.size[1];
  std::vector<int64_t> first(p.segments * columns, -1), next(p.segments * rows);
  for (int64_t segment = 0; segment < p.segments; ++segment) {
    for (int64_t row = rows - 1; row >= 0; --row) {
      const int64_t column = p.target_of(segment, row);
      if (!p.is_column(column)) continue;
      next[segment * rows + row] = std::exchange(first[segment * columns + column], row);
    }
  }
  return add_up_batch(context, p.segments, columns, 0, [&](int64_t segment, int64_t column) {
    const LinkedMembers members{
        {}, first[segment * columns + column], next.data() + segment * rows};
    return p.finish_column<T>(segment, column, members);
  });
}

template <class T>
void launch_cross_entropy(CrossEntropy p, const Context& context) {
  std::vector<double> rights(p.segments * p.x.size[1]);
  p.rights = rights.data();
  const Measure measure = compiled_for<CrossEntropy, Measure>(context.set, p);
  const auto finish_row = [&](int64_t segment, int64_t row) {
    const int64_t column = p.target_of(segment, row);
    const double right = p.is_column(column) ? measure(p, segment, row, column) : NAN;
    return p.finish_row<T>(segment, row, right);
  };
  Totals totals = add_up_batch(context, p.segments, p.x.size[1], 2 * p.width(), finish_row);
  if (p.has_columns()) totals += finish_columns<T>(p, context);
  if (p.results.is_reduced) p.results.set_total<T>(totals, p.kEmptyMean);
}

}  // namespace

HYPERBOLIC_REGISTER(CrossEntropy, "cross_entropy_finish",
                    [](Arguments& arguments, const Context& context) {
                      const auto p = read_op<CrossEntropy>(arguments);
                      p.x.dtype == Dtype::kFloat32 ? launch_cross_entropy<float>(p, context)
                                                   : launch_cross_entropy<double>(p, context);
                    });
#endif

}  // namespace hyperbolic
