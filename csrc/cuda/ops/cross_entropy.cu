// The finishing step of `cross_entropy` in CUDA. ops/cross_entropy.h has its arguments and its
// formulas.
//
// One kernel takes the rows. Without a target, column i has row i for its only member, so that
// kernel takes the columns too. With one, a second kernel searches the targets for the members.
#include "cuda/softmax.h"
#include "ops/cross_entropy.h"

namespace hyperbolic::cuda {

// This does as `TwoRows`, with only `kLanesPerPoint` lanes on each pair. So a warp takes the scalar
// work of several pairs at once.
template <class T>
struct RightPair {
  const T *x, *y;
  int64_t width;

  template <class Function>
  HYPERBOLIC_DEVICE double sum(Function of) const {
    constexpr int kPacket = Packet<T>::kSize;
    CompensatedSum<double> sum;
#pragma unroll 2
    for (int64_t at = threadIdx.x % kLanesPerPoint * kPacket; at < width;
         at += kLanesPerPoint * kPacket) {
      const Packet<T> u = load(x, at, width), v = load(y, at, width);
      double of_packet = 0;
#pragma unroll
      for (int e = 0; e < kPacket; ++e) of_packet += of(double(u[e]), double(v[e]));
      sum.add(of_packet);
    }
    return sum_lanes(sum.total, kLanesPerPoint);
  }
};

// The member of a column on the diagonal, which is the row of the same index if there is one.
struct DiagonalMember : UnsharedMembers {
  int64_t row, rows;

  template <class Use>
  HYPERBOLIC_INLINE void for_each(Use use) const {
    if (row < rows) use(row);
  }
};

// The members of a column that a warp shares. Each lane searches every 32nd row's target.
struct SearchedMembers {
  const int64_t* targets;
  int64_t rows, column;

  template <class Use>
  HYPERBOLIC_DEVICE void for_each(Use use) const {
    for (int64_t row = threadIdx.x % kWarp; row < rows; row += kWarp) {
      if (targets[row] == column) use(row);
    }
  }

  HYPERBOLIC_DEVICE double sum(double number) const { return sum_lanes(number); }

  HYPERBOLIC_DEVICE Softmax merge(const Softmax& softmax, double rate) const {
    double minimum = softmax.minimum;
    for (int step = kWarp / 2; step > 0; step /= 2) {
      minimum = smaller(__shfl_xor_sync(~0u, minimum, step), minimum);
    }
    const Statistics<double> sums = softmax.sums_from(minimum, rate);
    return {minimum, {sum_lanes(sums.sum), sum_lanes(sums.moment)}};
  }

  HYPERBOLIC_DEVICE bool is_first() const { return threadIdx.x % kWarp == 0; }
};

// Each segment has so many `points`: its rows, or its columns if this kernel takes those too.
template <class T, class Geometry>
__global__ __launch_bounds__(kThreads, kBlocksOfFinish) void cross_entropy_rows_kernel(
    const __grid_constant__ CrossEntropy p, int64_t points, Totals* of_blocks) {
  const int64_t at = int64_t{blockIdx.x} * kSlotRows + threadIdx.x / kLanesPerPoint;
  const int64_t segment = smaller(at / points, p.segments - 1), i = at - segment * points;
  const int64_t column = i < p.x.size[1] ? p.target_of(segment, i) : -1;
  // Every lane must join the sums, so one without a pair takes a pair of no coordinates.
  RightPair<T> pair{nullptr, nullptr, 0};
  if (p.is_column(column)) pair = {p.x.at<T>(segment, i), p.y.at<T>(segment, column), p.width()};
  const double xx = pair.sum([](double x, double) { return x * x; });
  const double yy = pair.sum([](double, double y) { return y * y; });
  const double right = Geometry(p.space, p.space.c(segment)).exact(pair, xx, yy).value(p.squared);

  Totals totals{};
  if (threadIdx.x % kLanesPerPoint == 0) {
    if (i < p.x.size[1]) totals = p.finish_row<T>(segment, i, p.is_column(column) ? right : NAN);
    if (p.has_columns() && !p.targets && i < p.y.size[1])
      totals += p.finish_column<T>(segment, i, DiagonalMember{{}, i, p.x.size[1]});
  }
  store_block_totals(totals, of_blocks);
}

// Each warp takes one column.
template <class T>
__global__ __launch_bounds__(kThreads, kBlocksOfFinish) void cross_entropy_columns_kernel(
    const __grid_constant__ CrossEntropy p, Totals* of_blocks) {
  const int64_t at = int64_t{blockIdx.x} * (kThreads / kWarp) + threadIdx.x / kWarp;
  const int64_t rows = p.x.size[1], segment = at / p.y.size[1], column = at % p.y.size[1];
  Totals totals{};
  if (segment < p.segments) {
    const SearchedMembers members{p.targets + segment * rows, rows, column};
    totals = p.finish_column<T>(segment, column, members);
  }
  store_block_totals(totals, of_blocks);
}

template <class T, class Geometry>
static void launch_cross_entropy_in(CrossEntropy p, const Context& context) {
  const int64_t rows = p.x.size[1], columns = p.has_columns() ? p.y.size[1] : 0;
  const int64_t points = p.targets || columns < rows ? rows : columns;
  const int64_t row_blocks = divide_up(p.segments * points, kSlotRows);
  const int64_t column_blocks = p.targets ? divide_up(p.segments * columns, kThreads / kWarp) : 0;
  const int64_t blocks = row_blocks + column_blocks;
  p.rights = allocate<double>(context, p.segments * rows);
  Totals* const of_blocks = p.results.is_reduced ? allocate<Totals>(context, blocks) : nullptr;

  context.launch(cross_entropy_rows_kernel<T, Geometry>, row_blocks, p, points, of_blocks);
  context.launch(cross_entropy_columns_kernel<T>, column_blocks, p,
                 of_blocks ? of_blocks + row_blocks : nullptr);
  if (of_blocks) context.launch(total_kernel<T, CrossEntropy>, 1, p.results, of_blocks, blocks);
}

static void launch_cross_entropy(Arguments& arguments, const Context& context) {
  const auto p = read_op<CrossEntropy>(arguments);
  with_number_and_geometry(p, [&](auto number, auto* geometry) {
    launch_cross_entropy_in<decltype(number), std::remove_pointer_t<decltype(geometry)>>(p,
                                                                                         context);
  });
}

HYPERBOLIC_REGISTER(CrossEntropy, "cross_entropy_finish", launch_cross_entropy);

}  // namespace hyperbolic::cuda
