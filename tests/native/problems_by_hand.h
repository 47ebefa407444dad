// Builds each kind of problem on the heap, launches it, and checks it against plain loops.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

#include "step_problem.h"

namespace hyperbolic {

using Exact = double;
constexpr double kC = 0.9;
inline int checked_values = 0;
inline std::mt19937 generator;

inline void expect_near(Exact found, Exact expected, Exact scale, const char* what) {
  ++checked_values;
  if (std::abs(found - expected) <= 1e-4 * scale) return;
  std::fprintf(stderr, "wrong %s: %g for %g\n", what, found, expected);
  std::exit(1);
}

template <class T>
struct Buffer {
  std::vector<T> values;
  Array array;

  // Filled with NaN, or with coordinates of points in the ball times `scale`.
  Buffer(int64_t batch, int64_t rows, int64_t width, double scale = NAN)
      : values(batch * rows * width) {
    std::uniform_real_distribution<double> uniform(-1, 1);
    for (T& value : values) value = scale * uniform(generator) / std::sqrt(width);
    const Dtype dtype = sizeof(T) == 4 ? Dtype::kFloat32 : Dtype::kFloat64;
    array = {true, values.data(), dtype, {batch, rows, width}, {rows * width, width, 1}};
  }

  T* at(int64_t batch, int64_t row = 0, int64_t column = 0) const {
    return array.at<T>(batch, row, column);
  }
};

template <class T>
Exact dot(const T* x, const T* y, int width) {
  return std::inner_product(x, x + width, y, Exact(0), std::plus<>(), std::multiplies<Exact>());
}

// The distance; `grad_x` gains `weight` times its gradient in x.
template <class T>
Exact distance(const T* x, const T* y, int width, Exact weight = 0, Exact* grad_x = nullptr) {
  const Exact a = 1 / (1 - kC * dot(x, x, width)), b = 1 / (1 - kC * dot(y, y, width));
  Exact t = 0;
  for (int d = 0; d < width; ++d) t += (Exact(x[d]) - y[d]) * (Exact(x[d]) - y[d]) * a * b;
  const Exact slope = t > 0 ? 2 * weight * a / std::sqrt(t * (1 + kC * t)) : 0;
  for (int d = 0; grad_x && d < width; ++d)
    grad_x[d] += slope * (b * (Exact(x[d]) - y[d]) + kC * t * x[d]);
  return 2 * std::asinh(std::sqrt(kC * t)) / std::sqrt(Exact(kC));
}

template <class T>
void expect_row(const T* found, const std::vector<Exact>& expected, Exact scale, const char* what) {
  for (size_t d = 0; d < expected.size(); ++d) expect_near(found[d], expected[d], scale, what);
}

inline PairProblem pair_problem(PairOp op, const Array& x, const Array& y = {}) {
  PairProblem p{};
  p.op = op;
  p.space.c_value = kC;
  p.segments = x.size[0];
  p.x = x;
  p.y = y;
  return p;
}

template <class T, class Launch>
void check_cdist(Launch launch, const Buffer<T>& x, const Buffer<T>& y, bool is_symmetric) {
  const int n = x.array.size[1], m = y.array.size[1], width = x.array.size[2];
  Buffer<T> out(2, n, m), grad(2, n, m, 1), grad_x(2, n, width), grad_y(2, m, width);
  std::vector<double> grad_c(2, NAN);
  PairProblem p = pair_problem(PairOp::kCdist, x.array, is_symmetric ? Array{} : y.array);
  p.out = out.array;
  const Buffer<T> gaps(2, n, m);
  if (width > 16) p.gaps = gaps.array;
  launch(p);
  p.op = PairOp::kCdistBackward;
  p.out = {};
  p.target = grad.array;
  p.grad_x = grad_x.array;
  if (!is_symmetric) p.grad_y = grad_y.array;
  p.grad_c = grad_c.data();
  launch(p);
  for (int i = 0; i < n; ++i) {
    std::vector<Exact> expected(width);
    for (int j = 0; j < m; ++j) {
      const Exact weight = *grad.at(1, i, j) + (is_symmetric ? *grad.at(1, j, i) : 0);
      const Exact d = distance(x.at(1, i), y.at(1, j), width, weight, expected.data());
      expect_near(*out.at(1, i, j), d, d / 10, "distance");
    }
    expect_row(grad_x.at(1, i), expected, 1, "gradient of a distance");
  }
  expect_near(std::isfinite(grad_c[0] + grad_c[1]), 1, 0, "gradient of c");
}

template <class T, class Launch>
void check_nearest(Launch launch, const Buffer<T>& x, const Buffer<T>& y) {
  constexpr int kHeaps = 2, k = 3;
  const int n = x.array.size[1], m = y.array.size[1], width = x.array.size[2];
  Buffer<double> heaps(2, n, kHeaps * k * 2);
  std::fill(heaps.values.begin(), heaps.values.end(), INFINITY);
  PairProblem p = pair_problem(PairOp::kKnn, x.array, y.array);
  p.states = heaps.array;
  p.shares = kHeaps;
  p.k = k;
  launch(p);
  for (int i = 0; m > 0 && i < n; ++i) {
    Exact least = INFINITY;
    for (int j = 0; j < m; ++j) least = std::min(least, distance(x.at(1, i), y.at(1, j), width));
    const Neighbour found =
        *std::min_element(p.heap<Neighbour>(1, i, 0), p.heap<Neighbour>(1, i, kHeaps));
    expect_near(distance(x.at(1, i), y.at(1, found.index), width), least, least, "neighbour");
  }
}

// With both sides' tallies, a column to skip for each row, and a run of excluded ones for the
// first.
template <class T, class Launch>
void check_softmax(Launch launch, const Buffer<T>& x, const Buffer<T>& y) {
  constexpr int kShares = 2;
  constexpr double kTemperature = 0.5;
  const int n = x.array.size[1], m = y.array.size[1], width = x.array.size[2];
  if (n == 0 || m < 4) return;
  std::vector<int64_t> skipped(2 * n, m - 1), x_starts(n + 1, 2), y_starts(m + 1, 2);
  const std::vector<int64_t> x_excluded{0, 1}, y_excluded{0, 0};
  x_starts[0] = y_starts[0] = 0, y_starts[1] = 1;
  Buffer<double> x_tallies(2, 3 * kShares, n, 0), y_tallies(2, 3 * kShares, m, 0);
  for (const Buffer<double>* tallies : {&x_tallies, &y_tallies}) {
    for (int share = 0; share < 2 * kShares; ++share)
      std::fill_n(tallies->at(0, 3 * share), tallies->array.size[2], 1e30);
  }
  PairProblem p = pair_problem(PairOp::kLogsumexp, x.array, y.array);
  p.temperature_value = kTemperature;
  p.shares = kShares;
  p.of_x = {skipped.data(), x_starts.data(), x_excluded.data(), 2, x_tallies.array, {}};
  p.of_y = {nullptr, y_starts.data(), y_excluded.data(), 2, y_tallies.array, {}};
  launch(p);

  // With a least value of 0 and a weight of 1, each side weighs a pair by its bare term.
  Buffer<T> x_weights(2, 2, n, 0), y_weights(2, 2, m, 0), grad_x(2, n, width), grad_y(2, m, width);
  std::fill_n(x_weights.at(1, 1), n, 1), std::fill_n(y_weights.at(1, 1), m, 1);
  PairProblem backward = p;
  backward.op = PairOp::kLogsumexpBackward;
  backward.shares = 0;
  backward.of_x.tallies = backward.of_y.tallies = {};
  backward.of_x.weights = x_weights.array, backward.of_y.weights = y_weights.array;
  backward.grad_x = grad_x.array, backward.grad_y = grad_y.array;
  launch(backward);

  const auto tallied = [&](const Buffer<double>& tallies, int point) {
    Exact sum = 0;
    for (int share = 0; share < kShares; ++share) {
      sum += *tallies.at(1, 3 * share + 1, point) *
             std::exp(-*tallies.at(1, 3 * share, point) / kTemperature);
    }
    return sum;
  };
  std::vector<Exact> of_columns(m);
  for (int i = 0; i < n; ++i) {
    std::vector<Exact> expected(width);
    Exact of_row = 0;
    for (int j = i == 0 ? 2 : 0; j < m - 1; ++j) {
      const Exact term = std::exp(-distance(x.at(1, i), y.at(1, j), width) / kTemperature);
      of_row += term, of_columns[j] += term;
      distance(x.at(1, i), y.at(1, j), width, 2 * term, expected.data());
    }
    expect_near(tallied(x_tallies, i), of_row, of_row, "tally of a row");
    expect_row(grad_x.at(1, i), expected, 1 + of_row, "gradient of a softmax");
  }
  for (int j = 0; j < m; ++j)
    expect_near(tallied(y_tallies, j), of_columns[j], of_columns[j], "tally of a column");
}

// Each row has two bars: one beyond every pair, and one that its first pair is in doubt about.
template <class T, class Launch>
void check_ranks(Launch launch, const Buffer<T>& x, const Buffer<T>& y) {
  constexpr int kShares = 2;
  const int n = x.array.size[1], m = y.array.size[1], width = x.array.size[2];
  if (n == 0 || m == 0) return;
  const auto root_t = [&](int segment, int i, int j) {
    return std::sinh(std::sqrt(kC) * distance(x.at(segment, i), y.at(segment, j), width) / 2) /
           std::sqrt(kC);
  };
  std::vector<int64_t> starts(n + 1), counts(2 * kShares * 2 * n);
  for (int i = 0; i <= n; ++i) starts[i] = 2 * i;
  Buffer<double> roots(1, 2, 2 * n);
  Buffer<T> bands(2, 2 * n, 2);
  for (int at = 0; at < 4 * n; ++at) {
    const double root = at % 2 ? root_t(at / (2 * n), at / 2 % n, 0) * (1 + 1e-7) : 1e9;
    roots.values[at] = root;
    bands.values[2 * at] = 0.999 * root * root, bands.values[2 * at + 1] = 1.001 * root * root;
  }
  PairProblem p = pair_problem(PairOp::kRanks, x.array, y.array);
  p.shares = kShares;
  p.bars = {starts.data(),
            roots.array,
            bands.array,
            {true, counts.data(), Dtype::kInt64, {2, kShares, 2 * n}, {kShares * 2 * n, 2 * n, 1}}};
  launch(p);
  for (int bar = 0; bar < 2 * n; ++bar) {
    int expected = 0;
    for (int j = 0; j < m; ++j) expected += root_t(1, bar / 2, j) < *roots.at(0, 1, bar);
    const int64_t* found = p.bars.counts.at<int64_t>(1, 0, bar);
    expect_near(found[0] + found[2 * n], expected, 0, "count");
  }
}

// Adam's first step on the ball, for all points but the first and in reverse.
template <class T, class Launch>
void check_step(Launch launch, int n, int width) {
  constexpr double kRate = 0.01;
  Buffer<T> x(1, n + 1, width, 1), grad(1, n, width, 1), momentum(1, n + 1, width, 0);
  Buffer<T> variance(1, n + 1, width, 0), x_time(1, n + 1, 1), momentum_time(1, n + 1, 1, 0);
  const std::vector<T> before = x.values;
  std::vector<int64_t> point_of(n);
  std::iota(point_of.rbegin(), point_of.rend(), 1);
  StepProblem p{};
  p.space = {kC, nullptr, true, Clip::from_eps(1e-3, 1)};
  p.rule = {0, 0, 1, 0, kRate, 0, 1, 0};
  p.x = x.array, p.grad = grad.array, p.momentum = momentum.array, p.variance = variance.array;
  p.point_of = point_of.data();
  launch(p);
  for (int i = 0; i < n; ++i) {
    const T *start = &before[(n - i) * width], *g = grad.at(0, i);
    const Exact pace =
        kRate * (1 - kC * dot(start, start, width)) / 2 / std::sqrt(dot(g, g, width));
    for (int d = 0; d < width; ++d)
      expect_near(*x.at(0, n - i, d), start[d] - pace * g[d], kRate, "step");
  }
  p.space.geometry = GeometryName::kHyperboloid;
  p.x_time = x_time.array, p.momentum_time = momentum_time.array;
  launch(p);
  for (int i = 1; i <= n; ++i)
    expect_near(*x_time.at(0, i), std::sqrt(1 / kC + dot(x.at(0, i), x.at(0, i), width)), 1,
                "time");
}

// The memory that the ball leaves idle is that of an exact pair's gradient.
template <class T, class Launch>
void check_hyperboloid(Launch launch, const Buffer<T>& x) {
  const int n = x.array.size[1], width = x.array.size[2];
  Buffer<T> grad(2, n, n, 1), grad_x(2, n, width), grad_y(2, n, width);
  PairProblem p = pair_problem(PairOp::kCdistBackward, x.array, x.array);
  p.space.geometry = GeometryName::kHyperboloid;
  p.squared = true;
  p.target = grad.array;
  p.grad_x = grad_x.array, p.grad_y = grad_y.array;
  launch(p);
  const auto height = [&](int i) { return std::sqrt(1 + kC * dot(x.at(1, i), x.at(1, i), width)); };
  for (int i = 0; i < n; ++i) {
    std::vector<Exact> expected(width);
    for (int j = 0; j < n; ++j) {
      const Exact cosh = height(i) * height(j) - kC * dot(x.at(1, i), x.at(1, j), width);
      const Exact ratio = cosh > 1 + 1e-9 ? std::acosh(cosh) / std::sqrt(cosh * cosh - 1) : 1;
      const Exact weight = 2 * ratio * *grad.at(1, i, j), stretch = height(j) / height(i);
      for (int d = 0; d < width; ++d)
        expected[d] += weight * (stretch * *x.at(1, i, d) - *x.at(1, j, d));
    }
    expect_row(grad_x.at(1, i), expected, 1, "gradient on the hyperboloid");
  }
}

// Both losses, on chains: there the target is |i - j|.
template <class T, class Launch>
void check_losses(Launch launch, const Buffer<T>& x, bool is_tree) {
  const int n = x.array.size[1], width = x.array.size[2];
  Buffer<T> target(2, n, n), loss(1, 1, 2), grad_x(2, n, width);
  const std::vector<int64_t> lengths{n / 2, n}, offsets{0, n, 2 * n};
  std::vector<int64_t> order(2 * n), depth(2 * n);
  for (int i = 0; i < 2 * n; ++i) {
    order[i] = i;
    depth[i] = i % n;
    for (int j = 0; j < n; ++j) *target.at(0, i, j) = std::abs(i % n - j);
  }
  std::vector<double> grad_c(2);
  PairProblem p = pair_problem(is_tree ? PairOp::kTreeLoss : PairOp::kPairwiseLoss, x.array);
  p.l2 = true;
  p.loss = loss.array;
  p.grad_x = grad_x.array;
  p.grad_c = grad_c.data();
  if (is_tree) {
    p.x.size[0] = p.grad_x.size[0] = 1;
    p.x.size[1] = p.grad_x.size[1] = 2 * n;
    p.offsets = offsets.data(), p.order = order.data(), p.depth = depth.data();
  } else {
    p.target = target.array;
    p.lengths = lengths.data();
  }
  launch(p);
  Exact total = 0;
  for (int i = 0; i < n; ++i) {
    std::vector<Exact> expected(width);
    for (int j = 0; j < n; ++j) {
      const Exact residual = distance(x.at(1, i), x.at(1, j), width) - std::abs(i - j);
      total += residual * residual / n / n;
      distance(x.at(1, i), x.at(1, j), width, 4 * residual / n / n, expected.data());
    }
    expect_row(grad_x.at(1, i), expected, 1, "gradient of a loss");
  }
  expect_near(loss.values[1], total, total, "loss");
}

template <class T, class Op, class Launch>
void check_row_op(Launch launch, RowOp op, int n, int width) {
  using Traits = RowTraits<Op>;
  const int y_width = Traits::kGivesY ? width + 2 : width;
  const int out_width = Traits::kGivesNumber ? 1 : y_width;
  Buffer<T> x(1, n, width, 1), y(1, n, y_width, 1), out(1, n, out_width), grad(1, n, out_width, 1);
  Buffer<T> grad_x(1, n, width), grad_y(1, n, y_width, Traits::kTakesY ? NAN : 0);
  std::vector<double> grad_c(n, NAN);
  RowProblem p{op, x.array, Traits::kTakesY ? y.array : Array{},       out.array, {}, {},
               {}, nullptr, {kC, nullptr, false, Clip::from_eps(0, 1)}};
  launch(p);
  p.out = {};
  p.grad = grad.array;
  p.grad_x = grad_x.array;
  if (Traits::kTakesY) p.grad_y = grad_y.array;
  p.grad_c = grad_c.data();
  launch(p);
  for (int i = 0; i < n; ++i) {
    const Exact z = std::sqrt(kC * dot(x.at(0, i), x.at(0, i), width));
    if (op == RowOp::kExpmap0)
      expect_near(*out.at(0, i), *x.at(0, i) * std::tanh(z) / z, z, "expmap0");
    if (op == RowOp::kDist0)
      expect_near(*out.at(0, i), 2 * std::atanh(z) / std::sqrt(kC), z, "dist0");
    const Exact all = dot(out.at(0, i), out.at(0, i), out_width) + grad_c[i] +
                      dot(grad_x.at(0, i), grad_x.at(0, i), width) +
                      dot(grad_y.at(0, i), grad_y.at(0, i), y_width);
    expect_near(std::isfinite(all), 1, 0, "row: an element was not written");
  }
}

template <class T, class Launch>
void check_all_ops_in(Launch launch, int n, int width) {
  Buffer<T> x(2, n, width, 1), y(2, n < 200 ? n / 8 + 1 : n / 32, width, 1);
  if (n > 2) std::copy_n(x.at(1, 0), width, x.at(1, n - 1));                   // the exact path
  for (int i = 1; i < n; ++i) std::copy_n(x.at(0, 0), width - 1, x.at(0, i));  // differences
  check_cdist(launch, x, x, true);
  check_cdist(launch, x, y, false);
  check_cdist(launch, y, x, false);
  check_nearest(launch, y, x);
  check_softmax(launch, x, y);
  check_softmax(launch, y, x);
  check_ranks(launch, y, x);
  check_step<T>(launch, n, width);
  check_hyperboloid(launch, x);
  check_losses(launch, x, true);
  check_losses(launch, x, false);
#define X(name, Op) check_row_op<T, Op<double>>(launch, RowOp::k##Op, n, width);
  HYPERBOLIC_ROW_OPS(X)
#undef X
}

template <class Launch>
void check_all_ops(Launch launch, int n, int width) {
  check_all_ops_in<float>(launch, n, width);
  check_all_ops_in<double>(launch, n, width);
}

}  // namespace hyperbolic
