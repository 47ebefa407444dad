// `indexed_dist` on the CPU. ops/indexed_dist.h has its arguments.
//
// A worker takes a span of the pairs, a group at a time (cpu/listed/group.h), and prefetches the
// points of the next group. In the backward pass it adds each pair's term to a row of float64 sums,
// which it writes out when the pairs move on to another point. One worker takes all the pairs of a
// point, so the result does not depend on the number of threads.
#include "ops/indexed_dist.h"

#include "cpu/kernels.h"
#include "cpu/listed/group.h"

namespace hyperbolic {

// `scratch` has a row of zeros, followed by the spare rows of a `ListedGroup`.
using IndexedKernel = void (*)(const IndexedPairs&, int64_t item, Span pairs, double* scratch);

namespace {

// Prefetches the start of a point. The hardware prefetcher finds the rest of a long one.
HYPERBOLIC_INLINE void prefetch_point(const Array& points, int64_t item, int64_t index) {
  constexpr int64_t kLine = 64, kMostBytes = 8 * kLine;
  const int size = points.dtype == Dtype::kFloat32 ? 4 : points.dtype == Dtype::kFloat64 ? 8 : 2;
  const char* start = static_cast<const char*>(points.data) +
                      (item * points.stride[0] + index * points.stride[1]) * size;
  const int64_t bytes = smaller(points.size[2] * size, kMostBytes);
  for (int64_t at = 0; at < bytes; at += kLine) __builtin_prefetch(start + at);
}

// Calls `use(first, count, group, measured)` for each group of the pairs from `begin` to before
// `end`.
template <class T, class Use>
HYPERBOLIC_INLINE void for_each_group(const IndexedPairs& p, int64_t item, int64_t begin,
                                      int64_t end, double* scratch, Use use) {
  constexpr int kAhead = 16;  // pairs
  T* const spare = reinterpret_cast<T*>(scratch + scratch_width(p.width()));
  ListedGroup<T> group(p.space, p.x, p.y, item, spare);
  for (int64_t first = begin; first < end; first += group.kSize) {
    const int count = smaller<int64_t>(group.kSize, end - first);
    Vec<double> zero_or_nan = 0;
    for (int lane = 0; lane < count; ++lane) {
      const int64_t pair = first + lane, later = smaller(pair + kAhead, end - 1);
      prefetch_point(p.x, item, p.row(item, later));
      prefetch_point(p.y, item, p.column(item, later));
      group.set(lane, p.row(item, pair), p.column(item, pair));
      if (!p.is_in_range(item, pair)) zero_or_nan.raw[lane] = NAN;
    }
    ListedPair<Vec<double>> measured = group.measure(count);
    measured.s_length += zero_or_nan;
    use(first, count, group, measured);
  }
}

template <class T>
void write_listed_distances(const IndexedPairs& p, int64_t item, Span pairs, double* scratch) {
  const auto write = [&](int64_t first, int count, const auto&, const auto& measured) {
    const Vec<double> distances = measured.distance();
    for (int lane = 0; lane < count; ++lane) p.write(item, first + lane, distances.raw[lane]);
  };
  for_each_group<T>(p, item, pairs.start, pairs.start + pairs.count, scratch, write);
}

// Writes the gradients of the points whose pairs begin in the span, and of those between them.
template <class T>
void write_listed_gradients(const IndexedPairs& p, int64_t item, Span pairs, double* sums) {
  using Real = Vec<double>;
  const auto first_point_from = [&](int64_t pair) {
    return pair == 0 ? 0 : pair == p.count() ? p.x.size[1] : p.row(item, pair - 1) + 1;
  };
  const int64_t end = first_point_from(pairs.start + pairs.count);
  int64_t point = first_point_from(pairs.start);  // `sums` belongs to this point.
  const auto move_on_to = [&](int64_t next) {
    for (; point < next; ++point) {
      T* const row = p.grad_x.at<T>(item, point);
      for_each_vector<double>(p.width(), [&](int64_t at, auto lanes) {
        store(row + at, load(sums + at), lanes);
        store(sums + at, Real(0));
      });
    }
  };
  const auto add = [&](int64_t first, int count, const auto& group, const auto& measured) {
    const Real weights = load_as<double>(p.grad.at<T>(0, item, first), count);
    if (p.grad_c.given) store(p.grad_c.at<double>(0, item, first), measured.grad_c(weights), count);
    const GradientTerm<Real> all = measured.term(weights);
    for (int lane = 0; lane < count; ++lane) {
      move_on_to(smaller(p.row(item, first + lane), end));
      const GradientTerm<Real> term{all.k.raw[lane], all.shift.raw[lane], all.lift.raw[lane],
                                    all.of_s.raw[lane], all.of_x.raw[lane]};
      const TwoRows<T> points = group.points(lane);
      points.for_each([term, sums](int64_t at, Real x, Real y) {
        store(sums + at, load(sums + at) + term.at(x, y));
      });
    }
  };
  for_each_group<T>(p, item, p.first_pair(item, point), p.first_pair(item, end), sums, add);
  move_on_to(end);
}

}  // namespace

template <>
IndexedKernel compiled<HYPERBOLIC_SET, IndexedPairs>(const IndexedPairs& p) {
  if (p.out.given)
    return p.is_single() ? write_listed_distances<float> : write_listed_distances<double>;
  return p.is_single() ? write_listed_gradients<float> : write_listed_gradients<double>;
}

#if HYPERBOLIC_SET == 0
// Gives each thread an equal part of the pairs of all items.
template <bool kForward>
void launch_indexed_dist(Arguments& arguments, const Context& context) {
  const IndexedPairs p = read_op<IndexedPairs>(arguments, kForward);
  prefer_huge_pages(p.grad_x);
  const auto kernel = compiled_for<IndexedPairs, IndexedKernel>(context.set, p);
  const int64_t total = p.items() * p.count();
  const int64_t wanted = total * (2 * p.width() + kRowCost) / kLeastRowCostPerThread;
  const int workers = int(clamp(wanted, 1, std::max(context.threads, 1)));
  const int64_t each = (1 + ListedGroup<double>::kSpareRows) * scratch_width(p.width());
  std::vector<double> scratch(workers * each);
  run_in_parallel(context, workers, [&](int64_t worker) {
    const int64_t end = total * (worker + 1) / workers;
    for (int64_t start = total * worker / workers, count; start < end; start += count) {
      const int64_t first = start % p.count();
      count = std::min(p.count() - first, end - start);
      kernel(p, start / p.count(), {first, count}, scratch.data() + worker * each);
    }
  });
}
#endif

HYPERBOLIC_REGISTER_ONCE(IndexedDist, "indexed_dist", launch_indexed_dist<true>);
HYPERBOLIC_REGISTER_ONCE(IndexedDistBackward, "indexed_dist_backward", launch_indexed_dist<false>);

}  // namespace hyperbolic
