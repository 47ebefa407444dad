// The kernel "nearest_by_scanning", which finds the candidates of a few queries on the CPU. It has
// the arguments of "nearest_candidates" (ops/knn.h), but y may be in half precision.
//
// With few queries, the pair kernel spends its time on copying y into panels. This kernel reads y
// once where it lies, in blocks of as many points as a vector has lanes. For each block it sums the
// squared norms, and then the squared gaps to each query, in the precision of x. Those sums only
// screen the pairs: a pair is dropped if it is beyond the query's k-th nearest so far, even with
// the worst rounding errors. The few that remain are measured in float64, and offered to the heap.
//
// By glossary.h, a pair is within a given root of t if gap <= root / sqrt(a_x a_y). An overflow in
// a norm makes that bound NaN, and no pair is beyond a NaN.
#include "cpu/kernels.h"
#include "cpu/listed/group.h"
#include "ops/indexed_dist.h"
#include "ops/knn.h"

namespace hyperbolic {

struct NearestByScanning : PairProblem {
  Nearest nearest;

  explicit NearestByScanning(Arguments& arguments) {
    x = arguments.points("x", {kAny, kAny, kAny});
    segments = x.size[0];
    y = arguments.stored_points("y", {segments, kAny, width()});
    require((x.dtype == Dtype::kFloat64) == (y.dtype == Dtype::kFloat64), "y",
            "has the wrong dtype");
    space.read(arguments, segments);
    nearest.read(arguments, *this);
  }
};

// `scratch` has two doubles and a scratch row for each query, and the spare rows of a
// `ListedGroup`.
using ScanKernel = void (*)(const NearestByScanning&, int64_t item, int64_t split, Span columns,
                            double* scratch);

namespace {

template <class T, class Stored>
class TableScan {
 public:
  TableScan(const NearestByScanning& p, int64_t item, int64_t split, double* scratch)
      : p_(p),
        item_(item),
        split_(split),
        queries_(p.x.size[1]),
        width_(p.width()),
        is_ball_(p.space.geometry == GeometryName::kBall),
        c_(p.space.c(item)),
        error_((divide_up(width_, kBlock) + 16) * (kIsSingle<T> ? 0x1p-24 : 0x1p-53)),
        bounds_(reinterpret_cast<Bound*>(scratch)),
        points_(reinterpret_cast<T*>(scratch + 2 * queries_)),
        group_(p.space, p.x, p.y, item, query(queries_)) {}

  void run(Span columns) {
    for (int64_t i = 0; i < queries_; ++i) prepare_query(i);
    for (int64_t done = 0; done < columns.count; done += kBlock)
      scan_block(columns.start + done, smaller<int64_t>(kBlock, columns.count - done));
  }

 private:
  static constexpr int kBlock = kLanes<T>;
  // So many points advance together, so that no addition waits for the one before it.
  static constexpr int kTogether = kBlock < 4 ? kBlock : 4;
  static constexpr int64_t kBytesAhead = 8192;  // The prefetches run this far ahead.

  // A query drops the pairs whose computed gap exceeds key * reach / sqrt(a_y) + slack.
  struct Bound {
    double reach, slack;
  };

  T* query(int64_t i) const { return points_ + i * scratch_width(width_); }
  Heap<double> heap(int64_t i) const { return p_.nearest.heap<double>(item_, i, split_); }

  // Empties the query's heap, and stores its p and its bound.
  void prepare_query(int64_t i) {
    for (int64_t slot = 0; slot < p_.nearest.k; ++slot) heap(i).clear(slot);
    const T* x = p_.x.at<T>(item_, i);
    CompensatedSum<Vec<double>> sum;
    for_each_vector<double>(width_, [&](int64_t at, auto count) {
      const Vec<double> v = load_as<double>(x + at, count);
      sum.add(v * v);
    });
    const double norm2 = sum_lanes(sum.total);
    const double to_ball = is_ball_ ? 1 : 1 / (1 + ::sqrt(1 + c_ * norm2));
    for (int64_t at = 0; at < width_; ++at) query(i)[at] = T(to_ball * x[at]);
    // The margin is raised by more than its rounding error.
    const double inverse_a = is_ball_ ? 1 - c_ * norm2 + 0x1p-48 : 2 * to_ball;
    // On the hyperboloid both p are rounded, which moves the gap by a fraction of |p_x|. The second
    // term of the slack covers squares that underflow.
    const double moved = is_ball_ ? 0 : 2 * error_ * to_ball * ::sqrt(norm2);
    const bool holds = (c_ == 0 || (c_ >= 0x1p-100 && c_ <= 0x1p70)) && error_ < 0x1p-4;
    bounds_[i] = {holds ? (1 + 4 * error_) * ::sqrt(inverse_a) : NAN,
                  moved + (kIsSingle<T> ? 0x1p-55 : 0x1p-500)};
  }

  // Returns a lane for each point of the block, with the sum of the squares of
  // `term(lane, at, coordinates)`.
  template <class Term>
  HYPERBOLIC_INLINE Vec<T> sum_squares(const Stored* const* block, Term term) const {
    Vec<T> sums[kBlock];
#pragma GCC unroll 4
    for (int first = 0; first < kBlock; first += kTogether) {
      Vec<T> running[kTogether] = {};
      for_each_vector<T>(width_, [&](int64_t at, auto count) __attribute__((always_inline)) {
#pragma GCC unroll 4
        for (int r = 0; r < kTogether; ++r) {
          const Vec<T> v = term(first + r, at, load_stored(block[first + r] + at, count));
          running[r] += v * v;
        }
      });
      for (int r = 0; r < kTogether; ++r) sums[first + r] = running[r];
    }
    return sum_each(sums);
  }

  HYPERBOLIC_INLINE void scan_block(int64_t first, int count) {
    const Stored* block[kBlock];  // In the last block, the spare lanes repeat the last point.
    for (int r = 0; r < kBlock; ++r)
      block[r] = p_.y.at<Stored>(item_, first + smaller(r, count - 1));
    const Vec<T> c_norm2 = T(c_) * sum_squares(block, [&](int r, int64_t at, Vec<T> y) {
                             const uintptr_t later = uintptr_t(block[r] + at) + ahead_;
                             __builtin_prefetch(reinterpret_cast<const void*>(later));
                             return y;
                           });
    T to_ball[kBlock];
    Vec<T> inverse_a;
    if (is_ball_) {
      store(to_ball, Vec<T>(1));
      inverse_a = (1 - c_norm2) + error_;
    } else {
      const Vec<T> factor = 1 / (1 + square_root(1 + c_norm2));
      store(to_ball, factor);
      inverse_a = 2 * factor + 0 * c_norm2;
    }
    const Vec<T> inverse_root_a = square_root(inverse_a);
    for (int64_t i = 0; i < queries_; ++i) {
      const T* const p_x = query(i);  // It is padded with zeros.
      const Vec<T> gap2 = sum_squares(
          block, [&](int r, int64_t at, Vec<T> y) { return load(p_x + at) - to_ball[r] * y; });
      const Vec<T> most = heap(i).keys[0] * bounds_[i].reach * inverse_root_a + bounds_[i].slack;
      const uint64_t left = ~(gap2 > most * most).lanes() & ((uint64_t{1} << count) - 1);
      if (left) offer(i, first, left);
    }
  }

  // Measures the pairs of query i with the points of the block that have a bit in `left`.
  __attribute__((noinline)) void offer(int64_t i, int64_t first, uint64_t left) {
    while (left) {
      int64_t columns[ListedGroup<T>::kSize];
      int count = 0;
      for (; left && count < group_.kSize; left &= left - 1, ++count) {
        columns[count] = first + __builtin_ctzll(left);
        group_.set(count, i, columns[count]);
      }
      const Vec<double> keys = group_.measure(count).root_t();
      for (int r = 0; r < count; ++r) heap(i).offer(p_.nearest.k, double(keys.raw[r]), columns[r]);
    }
  }

  const NearestByScanning& p_;
  const int64_t item_, split_, queries_, width_;
  const bool is_ball_;
  const double c_;
  const double error_;  // This bounds the relative error of a sum of squares, with room to spare.
  const int64_t ahead_ =
      divide_up(kBytesAhead, width_ * sizeof(Stored) + 1) * p_.y.stride[1] * sizeof(Stored);
  Bound* const bounds_;
  T* const points_;  // each query's p
  ListedGroup<T> group_;
};

template <class T, class Stored>
void scan_table(const NearestByScanning& p, int64_t item, int64_t split, Span columns,
                double* scratch) {
  TableScan<T, Stored>(p, item, split, scratch).run(columns);
}

}  // namespace

template <>
ScanKernel compiled<HYPERBOLIC_SET, NearestByScanning>(const NearestByScanning& p) {
  if (p.y.dtype == Dtype::kFloat16) return scan_table<float, Float16>;
  if (p.y.dtype == Dtype::kBfloat16) return scan_table<float, Bfloat16>;
  return p.y.dtype == Dtype::kFloat32 ? scan_table<float, float> : scan_table<double, double>;
}

#if HYPERBOLIC_SET == 0
// Each split of each item is one task.
static void launch_scan(Arguments& arguments, const Context& context) {
  const NearestByScanning p = read_op<NearestByScanning>(arguments);
  const auto kernel = compiled_for<NearestByScanning, ScanKernel>(context.set, p);
  const int64_t queries = p.x.size[1], columns = p.y.size[1];
  const int64_t splits = p.nearest.splits().of_rows, tasks = p.segments * splits;
  const double cost = double(p.segments) * columns * (queries + 1) * (p.width() + kRowCost);
  const int workers = threads_for(context, smaller<double>(cost / kLeastPairCostPerThread, tasks));
  const int64_t rows = queries + ListedGroup<double>::kSpareRows;
  const int64_t each = 2 * queries + rows * scratch_width(p.width());
  std::vector<double> scratch(workers * each);
  std::atomic<int64_t> next{0};
  run_in_parallel(context, workers, [&](int64_t worker) {
    for (int64_t task; (task = next.fetch_add(1, std::memory_order_relaxed)) < tasks;) {
      const int64_t split = task % splits, start = columns * split / splits;
      const Span span{start, columns * (split + 1) / splits - start};
      kernel(p, task / splits, split, span, scratch.data() + worker * each);
    }
  });
}
#endif

HYPERBOLIC_REGISTER_ONCE(NearestByScanning, "nearest_by_scanning", launch_scan);

}  // namespace hyperbolic
