// `indexed_dist` on the CPU. ops/indexed_dist.h has its arguments.
//
// A worker takes a span of the pairs, a few groups at a time (cpu/listed/group.h), and prefetches
// the points of the next ones. For the backward pass, the launcher first orders the pairs by row
// with a counting sort. A worker adds each pair's term to a row of float64 sums, which it writes
// out when the pairs move on to another point. One worker takes all the pairs of a point, so the
// result does not depend on the number of threads.
#include "ops/indexed_dist.h"

#include "cpu/kernels.h"
#include "cpu/listed/group.h"

namespace hyperbolic {

// An entry of the list that the backward pass sorts by row.
struct SortedPair {
  int64_t pair;    // its place in the caller's list
  int64_t column;  // This is -1 if either index is out of range.
};

// One thread's piece of work.
struct IndexedJob {
  int64_t item;
  double* scratch;  // a row of zeros, and then the spare rows of the groups
  Span pairs;       // In a backward pass, these are places in `sorted`.
  // Only a backward pass has the fields from here on.
  Span rows{};  // the points whose gradient it writes
  const SortedPair* sorted = nullptr;
  const int64_t* starts = nullptr;  // where each row's pairs begin in `sorted`
};

using IndexedKernel = void (*)(const IndexedPairs&, const IndexedJob&);

namespace {

// A group's formulas are one long chain of roots and divisions. So several are evaluated together.
constexpr int kGroupsPerBatch = 4;

// Prefetches the start of a point. The hardware prefetcher finds the rest of a long one.
class PointPrefetcher {
 public:
  PointPrefetcher(const Array& points, int64_t item) {
    const int64_t size = with_type(points.dtype, [](auto zero) { return sizeof zero; });
    first_ = static_cast<const char*>(points.data) + item * points.stride[0] * size;
    stride_ = points.stride[1] * size, bytes_ = smaller(points.size[2] * size, 8 * kLine);
  }

  HYPERBOLIC_INLINE void fetch(int64_t index) const {
    for (int64_t at = 0; at < bytes_; at += kLine)
      __builtin_prefetch(first_ + index * stride_ + at);
  }

 private:
  static constexpr int64_t kLine = 64;
  const char* first_;
  int64_t stride_, bytes_;
};

// Steps through a job's pairs, a batch of groups at a time.
template <class T>
class ListedBatch {
 public:
  static constexpr int kGroup = ListedGroup<T>::kSize, kSize = kGroupsPerBatch * kGroup;

  struct Entry {
    int64_t pair, i, j;
    bool is_in_range;
  };

  int count = 0;  // of the pairs in this batch
  ListedPair<Vec<double>> measured[kGroupsPerBatch];

  ListedBatch(const IndexedPairs& p, const IndexedJob& job)
      : p_(p), job_(job), x_(p.x, job.item), y_(p.y, job.item) {
    T* const spare = reinterpret_cast<T*>(job.scratch + scratch_width(p.width()));
    const int64_t each = p.has_halves() ? ListedGroup<T>::kSpareRows * scratch_width(p.width()) : 0;
    for (int g = 0; g < kGroupsPerBatch; ++g)
      groups_[g] = {p.space, p.x, p.y, job.item, spare + g * each};
    look_up(0, kSize);
  }

  // Measures the next batch. Returns false if no pair was left.
  bool advance() {
    done_ += count;
    count = smaller<int64_t>(kSize, job_.pairs.count - done_);
    for (int first = 0; first < count; first += kGroup) {
      ListedGroup<T>& group = groups_[first / kGroup];
      const int lanes = smaller(kGroup, count - first);
      look_up(done_ + kSize + first, kGroup);
      for (int n = 0; n < lanes; ++n) group.set(n, entry(first + n).i, entry(first + n).j);
      measured[first / kGroup] = group.measure(lanes);
    }
    for (int n = 0; n < count; ++n) {
      if (!entry(n).is_in_range) measured[n / kGroup].s_length.raw[n % kGroup] = NAN;
    }
    return count > 0;
  }

  const Entry& entry(int n) const { return entries_[size_t(done_ + n) % (2 * kSize)]; }
  TwoRows<T> points(int n) const { return groups_[n / kGroup].points(n % kGroup); }

 private:
  // Reads the indices of some of the job's pairs, and prefetches their points.
  HYPERBOLIC_INLINE void look_up(int64_t first, int most) {
    const int64_t item = job_.item, end = smaller(first + most, job_.pairs.count);
    for (int64_t n = first; n < end; ++n) {
      const int64_t at = job_.pairs.start + n;
      Entry& entry = entries_[size_t(n) % (2 * kSize)];
      if (job_.sorted) {
        while (job_.starts[row_ + 1] <= at) ++row_;
        const auto [pair, column] = job_.sorted[at];
        entry = {pair, row_, column < 0 ? 0 : column, column >= 0};
        __builtin_prefetch(p_.grad.at<T>(0, item) + pair);
      } else {
        entry = {at, p_.row(item, at), p_.column(item, at), p_.is_in_range(item, at)};
      }
      x_.fetch(entry.i), y_.fetch(entry.j);
    }
  }

  const IndexedPairs p_;
  const IndexedJob job_;
  const PointPrefetcher x_, y_;
  ListedGroup<T> groups_[kGroupsPerBatch];
  Entry entries_[2 * kSize];  // a ring that holds this batch and the next
  int64_t done_ = 0;
  int64_t row_ = job_.rows.start;  // that of the last sorted pair that was looked up
};

template <class T>
void write_listed_distances(const IndexedPairs& p, const IndexedJob& job) {
  ListedBatch<T> batch(p, job);
  while (batch.advance()) {
    double distances[batch.kSize];
    for (int n = 0; n < batch.count; n += batch.kGroup)
      store(distances + n, batch.measured[n / batch.kGroup].distance());
    for (int n = 0; n < batch.count; ++n) p.write(job.item, batch.entry(n).pair, distances[n]);
  }
}

template <class T>
void write_listed_gradients(const IndexedPairs& p, const IndexedJob& job) {
  using Real = Vec<double>;
  double* const sums = job.scratch;
  double* grad_c = p.grad_c.given ? p.grad_c.at<double>(0, job.item) + job.pairs.start : nullptr;
  int64_t point = job.rows.start;  // `sums` belongs to this point.
  const auto move_on_to = [&](int64_t next) {
    for (; point < next; ++point) {
      T* const row = p.grad_x.at<T>(job.item, point);
      for_each_vector<double>(p.width(), [row, sums](int64_t at, auto lanes) {
        store(row + at, load(sums + at), lanes);
        store(sums + at, Real(0));
      });
    }
  };
  ListedBatch<T> batch(p, job);
  while (batch.advance()) {
    double weights[batch.kSize] = {};
    for (int n = 0; n < batch.count; ++n)
      weights[n] = p.grad.at<T>(0, job.item)[batch.entry(n).pair];
    GradientTerm<Real> terms[kGroupsPerBatch];
    for (int n = 0; n < batch.count; n += batch.kGroup) {
      const ListedPair<Real>& measured = batch.measured[n / batch.kGroup];
      terms[n / batch.kGroup] = measured.term(load(weights + n));
      if (grad_c) store(weights + n, measured.grad_c(load(weights + n)));
    }
    for (int n = 0; n < batch.count; ++n) {
      if (grad_c) *grad_c++ = weights[n];
      move_on_to(batch.entry(n).i);
      const GradientTerm<Real>& of = terms[n / batch.kGroup];
      const int lane = n % batch.kGroup;
      const GradientTerm<Real> term{of.k.raw[lane], of.shift.raw[lane], of.lift.raw[lane],
                                    of.of_s.raw[lane], of.of_x.raw[lane]};
      batch.points(n).for_each([term, sums](int64_t at, Real x, Real y) {
        store(sums + at, load(sums + at) + term.at(x, y));
      });
    }
  }
  move_on_to(job.rows.start + job.rows.count);
}

}  // namespace

template <>
IndexedKernel compiled<HYPERBOLIC_SET, IndexedPairs>(const IndexedPairs& p) {
  if (p.out.given)
    return p.is_single() ? write_listed_distances<float> : write_listed_distances<double>;
  return p.is_single() ? write_listed_gradients<float> : write_listed_gradients<double>;
}

#if HYPERBOLIC_SET == 0
// The pairs of each item in the order of their rows. Items that share their pairs share one list.
class PairsByRow {
 public:
  explicit PairsByRow(const IndexedPairs& p)
      : p_(p),
        lists_(count_lists(p)),
        starts_(lists_ * (p.x.size[1] + 2)),
        sorted_(new SortedPair[lists_ * p.count()]) {
    const IndexedPairs local = p;  // The compiler knows that no store changes this copy.
    for (int64_t item = 0; item < lists_; ++item) {
      // Row i is counted at i + 2. Placing its pairs then moves their start from i + 1 to i.
      int64_t* const starts = starts_.data() + item * (p.x.size[1] + 2);
      SortedPair* const sorted = sorted_.get() + item * p.count();
      for (int64_t pair = 0; pair < local.count(); ++pair) ++starts[local.row(item, pair) + 2];
      for (int64_t i = 1; i < p.x.size[1] + 2; ++i) starts[i] += starts[i - 1];
      for (int64_t pair = 0; pair < local.count(); ++pair) {
        const int64_t column = local.is_in_range(item, pair) ? local.column(item, pair) : -1;
        sorted[starts[local.row(item, pair) + 1]++] = {pair, column};
      }
    }
  }

  // Moves both ends of a job to where the next point's pairs begin, and gives it those points.
  void fit(IndexedJob& job) const {
    const int64_t list = job.item % lists_, points = p_.x.size[1];
    const int64_t* const starts = starts_.data() + list * (points + 2);
    const auto point_at = [&](int64_t at) {
      return at == p_.count() ? points : std::lower_bound(starts, starts + points, at) - starts;
    };
    const int64_t first = point_at(job.pairs.start);
    const int64_t end = point_at(job.pairs.start + job.pairs.count);
    job.pairs = {starts[first], starts[end] - starts[first]};
    job.rows = {first, end - first};
    job.sorted = sorted_.get() + list * p_.count();
    job.starts = starts;
  }

 private:
  static int64_t count_lists(const IndexedPairs& p) {
    if (!p.grad.given) return 0;
    const bool are_shared = p.rows.stride[1] == 0 && p.columns.stride[1] == 0;
    return are_shared ? smaller<int64_t>(p.items(), 1) : p.items();
  }

  const IndexedPairs& p_;
  const int64_t lists_;
  std::vector<int64_t> starts_;
  const std::unique_ptr<SortedPair[]> sorted_;
};

// Gives each thread an equal part of the pairs of all items.
template <bool kForward>
void launch_indexed_dist(Arguments& arguments, const Context& context) {
  const IndexedPairs p = read_op<IndexedPairs>(arguments, kForward);
  prefer_huge_pages(p.grad_x);
  const auto kernel = compiled_for<IndexedPairs, IndexedKernel>(context.set, p);
  const PairsByRow by_row(p);
  const int64_t total = p.items() * p.count();
  const int64_t cost = total * (2 * p.width() + kRowCost) + p.grad_x.elements();
  const int workers = threads_for(context, cost / kLeastRowCostPerThread);
  const int spare_rows = p.has_halves() ? kGroupsPerBatch * ListedGroup<float>::kSpareRows : 0;
  // The spare rows hold floats. The last term keeps the workers out of each other's cache lines.
  const int64_t each = (1 + spare_rows / 2) * scratch_width(p.width()) + kScratchAlignment;
  std::vector<double> scratch(workers * each);
  run_in_parallel(context, workers, [&](int64_t worker) {
    const int64_t end = total * (worker + 1) / workers;
    for (int64_t start = total * worker / workers, count; start < end; start += count) {
      const int64_t first = start % p.count();
      count = std::min(p.count() - first, end - start);
      IndexedJob job{start / p.count(), &scratch[worker * each], {first, count}};
      if (!kForward) by_row.fit(job);
      kernel(p, job);
    }
  });
}
#endif

HYPERBOLIC_REGISTER_ONCE(IndexedDist, "indexed_dist", launch_indexed_dist<true>);
HYPERBOLIC_REGISTER_ONCE(IndexedDistBackward, "indexed_dist_backward", launch_indexed_dist<false>);

}  // namespace hyperbolic
