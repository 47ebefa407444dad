// `indexed_dist` in CUDA. ops/indexed_dist.h has its arguments.
//
// A few lanes share each pair, and sum over its coordinates in float64. The forward pass writes the
// distance. The backward pass stores the pair's `GradientTerm` instead, and a thread for each
// coordinate of each point then adds that point's terms in order.
//
// One point may have most of the pairs. So the pairs are cut into runs, and each run that belongs
// to a single point is summed beforehand, side by side with the others.
#include "cuda/context.h"
#include "cuda/memory.h"
#include "ops/indexed_dist.h"

namespace hyperbolic::cuda {

constexpr int kLanesPerListedPair = 4, kPairsPerRun = 64;

// The scratch memory of a backward pass.
struct ListedTerms {
  GradientTerm<double>* terms;  // (B, K)
  double* run_sums;             // (B, runs, D), written only for the runs of a single point
  int64_t runs;                 // the number of whole runs in K
};

// Measures a pair. The whole warp must call this.
template <class T>
HYPERBOLIC_DEVICE ListedPair<double> measure_listed(const IndexedPairs& p, int64_t item,
                                                    int64_t pair) {
  constexpr int kLanes = kLanesPerListedPair, kPacket = Packet<T>::kSize;
  const T *x = p.x.at<T>(item, p.row(item, pair)), *y = p.y.at<T>(item, p.column(item, pair));
  const int64_t width = p.width(), first = threadIdx.x % kLanes * kPacket;
  Norm2<T> xx, yy;
#pragma unroll 1
  for (int64_t at = first; at < width; at += kLanes * kPacket) {
    const Packet<T> u = load(x, at, width), v = load(y, at, width);
#pragma unroll
    for (int e = 0; e < kPacket; ++e) xx.add_square(u[e]), yy.add_square(v[e]);
  }
  const double x_norm2 = sum_lanes(xx.total, kLanes), y_norm2 = sum_lanes(yy.total, kLanes);
  ListedPair<double> measured(p.space.geometry, p.space.c(item), x_norm2, y_norm2);
  double ss = 0, ys = 0;
#pragma unroll 1
  for (int64_t at = first; at < width; at += kLanes * kPacket) {
    const Packet<T> u = load(x, at, width), v = load(y, at, width);
#pragma unroll
    for (int e = 0; e < kPacket; ++e) {
      const double s = ::fma(measured.k, double(v[e]), double(u[e]));
      ss += s * s, ys += v[e] * s;
    }
  }
  ss = sum_lanes(ss, kLanes);
  measured.ys = sum_lanes(ys, kLanes);
  // The squares of floats cannot leave the range of a double.
  const auto s_at = [&](int64_t at) { return ::fma(measured.k, double(y[at]), double(x[at])); };
  measured.s_length = kIsSingle<T> ? square_root(ss) : length_of(ss, width, s_at);
  if (!p.is_in_range(item, pair)) measured.s_length = NAN;
  return measured;
}

HYPERBOLIC_DEVICE int64_t thread_in_grid() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

template <class T, bool kForward>
__global__ __launch_bounds__(kThreads) void listed_pair_kernel(
    const __grid_constant__ IndexedPairs p, ListedTerms scratch) {
  // The lanes beyond the last pair repeat it, so that every shuffle has its whole warp.
  const int64_t mine = thread_in_grid() / kLanesPerListedPair;
  const int64_t at = smaller(mine, p.items() * p.count() - 1);
  const int64_t item = at / p.count(), pair = at - item * p.count();
  const ListedPair<double> measured = measure_listed<T>(p, item, pair);
  if (at != mine || threadIdx.x % kLanesPerListedPair != 0) return;
  if constexpr (kForward) {
    p.write(item, pair, measured.distance());
  } else {
    const double weight = *p.grad.at<T>(0, item, pair);
    scratch.terms[at] = measured.term(weight);
    if (p.grad_c.given) *p.grad_c.at<double>(0, item, pair) = measured.grad_c(weight);
  }
}

// Returns coordinate `at` of the sum of the terms from `begin` to before `end`, which are row i's.
template <class T>
HYPERBOLIC_DEVICE double sum_terms(const IndexedPairs& p, const ListedTerms& scratch, int64_t item,
                                   int64_t i, int64_t at, int64_t begin, int64_t end) {
  const GradientTerm<double>* terms = scratch.terms + item * p.count();
  const double x = p.x.at<T>(item, i)[at];
  double sum = 0;
#pragma unroll 2
  for (int64_t pair = begin; pair < end; ++pair)
    sum += terms[pair].at(x, p.y.at<T>(item, p.column(item, pair))[at]);
  return sum;
}

template <class T>
__global__ __launch_bounds__(kThreads) void run_sums_kernel(const __grid_constant__ IndexedPairs p,
                                                            ListedTerms scratch) {
  const int64_t run = thread_in_grid() / p.width(), at = thread_in_grid() - run * p.width();
  const int64_t item = run / scratch.runs, begin = (run - item * scratch.runs) * kPairsPerRun;
  if (item >= p.items()) return;
  const int64_t i = p.row(item, begin), end = begin + kPairsPerRun;
  if (i == p.row(item, end - 1))
    scratch.run_sums[thread_in_grid()] = sum_terms<T>(p, scratch, item, i, at, begin, end);
}

template <class T>
__global__ __launch_bounds__(kThreads) void point_sums_kernel(
    const __grid_constant__ IndexedPairs p, ListedTerms scratch) {
  const int64_t point = thread_in_grid() / p.width(), at = thread_in_grid() - point * p.width();
  const int64_t item = point / p.x.size[1], i = point - item * p.x.size[1];
  if (item >= p.items()) return;
  const int64_t begin = p.first_pair(item, i), end = p.first_pair(item, i + 1);
  // The point's pairs are a head, some whole runs, and a tail.
  const int64_t first_run = divide_up(begin, kPairsPerRun), end_run = end / kPairsPerRun;
  const int64_t head_end = smaller(first_run * kPairsPerRun, end);
  const int64_t tail = clamp(end_run * kPairsPerRun, head_end, end);
  double sum = sum_terms<T>(p, scratch, item, i, at, begin, head_end);
#pragma unroll 2
  for (int64_t run = first_run; run < end_run; ++run)
    sum += scratch.run_sums[(item * scratch.runs + run) * p.width() + at];
  p.grad_x.at<T>(item, i)[at] = T(sum + sum_terms<T>(p, scratch, item, i, at, tail, end));
}

template <class T>
void launch_indexed_dist_in(const IndexedPairs& p, const Context& context) {
  const int64_t pairs = p.items() * p.count(), runs = p.count() / kPairsPerRun;
  const int64_t blocks = divide_up(pairs * kLanesPerListedPair, kThreads);
  if (p.out.given) return context.launch(listed_pair_kernel<T, true>, blocks, p, ListedTerms{});
  const int64_t sums = p.items() * runs * p.width();
  const size_t bytes = pairs * sizeof(GradientTerm<double>) + sums * sizeof(double);
  auto* const terms =
      static_cast<GradientTerm<double>*>(context.allocate(context.allocator, bytes));
  const ListedTerms scratch{terms, reinterpret_cast<double*>(terms + pairs), runs};
  context.launch(listed_pair_kernel<T, false>, blocks, p, scratch);
  context.launch(run_sums_kernel<T>, divide_up(sums, kThreads), p, scratch);
  context.launch(point_sums_kernel<T>, divide_up(p.x.elements(), kThreads), p, scratch);
}

template <bool kForward>
void launch_indexed_dist(Arguments& arguments, const Context& context) {
  const IndexedPairs p = read_op<IndexedPairs>(arguments, kForward);
  const Dtype dtype = p.is_single() ? Dtype::kFloat32 : Dtype::kFloat64;
  require(p.x.dtype == dtype && p.y.dtype == dtype, "the points", "must be float32 or float64");
  require(kForward || p.starts.given, "starts", "must not be None");
  p.is_single() ? launch_indexed_dist_in<float>(p, context)
                : launch_indexed_dist_in<double>(p, context);
}

HYPERBOLIC_REGISTER(IndexedDist, "indexed_dist", launch_indexed_dist<true>);
HYPERBOLIC_REGISTER(IndexedDistBackward, "indexed_dist_backward", launch_indexed_dist<false>);

}  // namespace hyperbolic::cuda
