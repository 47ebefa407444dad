// The Python interface that the CPU and CUDA modules share. A tensor arrives as
// (address, dtype, sizes, strides), and no kernel starts before they all agree.
#pragma once

#include <pybind11/pybind11.h>

#include <array>
#include <stdexcept>
#include <string>

#include "step_problem.h"

namespace hyperbolic {

namespace py = pybind11;

inline void require(bool condition, const char* name, const char* fault) {
  if (!condition) throw std::invalid_argument(std::string(name) + " " + fault);
}

inline Array parse_array(py::handle view) {
  Array array{false, nullptr, Dtype::kFloat32, {1, 1, 1}, {0, 0, 0}};
  if (view.is_none()) return array;
  const auto fields = view.cast<py::tuple>();
  const auto sizes = fields[2].cast<py::tuple>(), strides = fields[3].cast<py::tuple>();
  require(sizes.size() <= 3, "a tensor", "has more than three dimensions");
  array.given = true;
  array.data = reinterpret_cast<void*>(fields[0].cast<uintptr_t>());
  array.dtype = static_cast<Dtype>(fields[1].cast<int>());
  for (size_t from = 0, to = 3 - sizes.size(); to < 3; ++from, ++to) {
    array.size[to] = sizes[from].cast<int64_t>();
    array.stride[to] = strides[from].cast<int64_t>();
  }
  const bool is_empty = !array.size[0] || !array.size[1] || !array.size[2];
  require(array.data || is_empty, "a tensor", "has elements, but a null address");
  return array;
}

inline Array parse_shaped(py::handle view, const char* name, int64_t batch, int64_t rows,
                          int64_t width) {
  const Array array = parse_array(view);
  require(
      !array.given || (array.size[0] == batch && array.size[1] == rows && array.size[2] == width),
      name, "has the wrong shape");
  return array;
}

// Rows of adjacent elements, if given.
inline Array checked_rows(const Array& array, const char* name, Dtype dtype) {
  const bool is_empty = array.size[0] * array.size[1] == 0;
  require(!array.given || array.dtype == dtype, name, "has the wrong dtype");
  require(array.size[2] <= 1 || array.stride[2] == 1 || is_empty, name,
          "has a strided last dimension");
  return array;
}

inline Array parse_dense(py::handle view, const char* name, std::array<int64_t, 3> size,
                         Dtype dtype) {
  return checked_rows(parse_shaped(view, name, size[0], size[1], size[2]), name, dtype);
}

inline Array parse_points(py::handle view, const char* name) {
  const Array array = parse_array(view);
  require(array.given && (array.dtype == Dtype::kFloat32 || array.dtype == Dtype::kFloat64), name,
          "must be float32 or float64");
  return checked_rows(array, name, array.dtype);
}

inline Array parse_like(py::handle view, const char* name, const Array& model) {
  require(model.given || view.is_none(), name, "has no matching input");
  const Array array = parse_shaped(view, name, model.size[0], model.size[1], model.size[2]);
  return checked_rows(array, name, model.dtype);
}

inline Array parse_vector(py::handle view, const char* name, int64_t count, Dtype dtype) {
  return checked_rows(parse_shaped(view, name, 1, 1, count), name, dtype);
}

inline const int64_t* parse_indices(py::handle view, const char* name, int64_t count) {
  return static_cast<const int64_t*>(parse_vector(view, name, count, Dtype::kInt64).data);
}

inline double* parse_grad_c(py::handle view, int64_t count) {
  return static_cast<double*>(parse_vector(view, "grad_c", count, Dtype::kFloat64).data);
}

inline Space parse_space(py::handle c, bool floored, Clip clip = {}) {
  if (!py::isinstance<py::tuple>(c)) return {c.cast<double>(), nullptr, floored, clip};
  const void* address = parse_vector(c, "c", 1, Dtype::kFloat64).data;
  return {0, static_cast<const double*>(address), floored, clip};
}

inline GeometryName parse_geometry(const std::string& name) {
  require(name == "ball" || name == "lorentz", "the geometry", "is unknown");
  return name == "ball" ? GeometryName::kBall : GeometryName::kHyperboloid;
}

inline PairProblem parse_pairs(PairOp op, const std::string& geometry, py::handle x, py::handle y,
                               Space space, bool squared) {
  PairProblem p{};
  p.op = op;
  p.space = space;
  p.space.geometry = parse_geometry(geometry);
  p.x = parse_points(x, "x");
  p.y = checked_rows(parse_array(y), "y", p.x.dtype);
  require(!p.y.given || (p.y.size[0] == p.x.size[0] && p.y.size[2] == p.width()), "y",
          "has the wrong shape");
  p.segments = p.x.size[0];
  p.squared = squared;
  return p;
}

// One number for each pair.
inline Array parse_matrix(const PairProblem& p, py::handle view, const char* name) {
  require(!view.is_none(), name, "is missing");
  return parse_shaped(view, name, p.segments, p.x.size[1], p.columns().size[1]);
}

inline void parse_gaps(PairProblem& p, py::handle view) {
  if (!view.is_none()) p.gaps = checked_rows(parse_matrix(p, view, "gaps"), "gaps", p.x.dtype);
}

inline void parse_loss_outputs(PairProblem& p, py::handle loss, py::handle grad_x,
                               py::handle grad_c) {
  p.loss = parse_vector(loss, "loss", p.divisor ? 1 : p.segments, p.x.dtype);
  require(p.loss.given, "loss", "is missing");
  p.grad_x = parse_like(grad_x, "grad_x", p.x);
  p.grad_c = parse_grad_c(grad_c, p.segments);
}

inline void parse_temperature(PairProblem& p, py::handle temperature) {
  const Space number = parse_space(temperature, false);
  p.temperature_value = number.c_value, p.temperature_address = number.c_address;
}

// What is left out, and then the tallies of a forward pass or the weights of a backward one.
inline SoftmaxSide parse_side(const PairProblem& p, int64_t points, py::handle skipped,
                              py::handle starts, py::handle excluded, py::handle numbers) {
  SoftmaxSide side{};
  require(p.y.given, "y", "is missing");
  require(starts.is_none() == excluded.is_none(), "the exclusions", "are incomplete");
  side.skipped = parse_indices(skipped, "skipped", p.segments * points);
  side.starts = parse_indices(starts, "starts", points + 1);
  side.excluded_count = parse_array(excluded).size[2];
  side.excluded = parse_indices(excluded, "excluded", side.excluded_count);
  if (p.op == PairOp::kLogsumexp) {
    const int64_t rows = 3 * clamp(parse_array(numbers).size[1] / 3, 1, INT32_MAX);
    side.tallies = checked_rows(parse_shaped(numbers, "tallies", p.segments, rows, points),
                                "tallies", Dtype::kFloat64);
  } else {
    side.weights =
        checked_rows(parse_shaped(numbers, "weights", p.segments, 2, points), "weights", p.x.dtype);
  }
  return side;
}

inline Bars parse_bars(const PairProblem& p, py::handle starts, py::handle roots, py::handle bands,
                       py::handle counts) {
  const int64_t count = parse_array(roots).size[2];
  const int64_t shares = clamp(parse_array(counts).size[1], 1, INT32_MAX);
  const Bars bars{parse_indices(starts, "starts", p.x.size[1] + 1),
                  parse_dense(roots, "roots", {1, p.segments, count}, Dtype::kFloat64),
                  parse_dense(bands, "bands", {p.segments, count, 2}, p.x.dtype),
                  parse_dense(counts, "counts", {p.segments, shares, count}, Dtype::kInt64)};
  require(bars.starts && bars.roots.given && bars.bands.given && bars.counts.given, "the bars",
          "are incomplete");
  require(count <= 1 || bars.bands.stride[1] == 2, "bands", "has strided rows");
  return bars;
}

// `views` are the momentum, the variance, and the times of x, the gradient and the momentum.
inline StepProblem parse_step(py::handle x, py::handle grad, py::handle point_of,
                              const std::array<py::handle, 5>& views) {
  StepProblem p{};
  p.x = parse_points(x, "x");
  const int64_t points = p.x.size[1],
                rows = point_of.is_none() ? points : parse_array(grad).size[1];
  const Dtype dtype = p.x.dtype;
  require(p.x.size[0] == 1 && rows <= points, "x", "must be a matrix with all the gradient's rows");
  p.grad = parse_dense(grad, "grad", {1, rows, p.width()}, dtype);
  require(p.grad.given, "grad", "is missing");
  p.point_of = parse_indices(point_of, "rows", rows);
  p.momentum = parse_like(views[0], "momentum", p.x);
  const int64_t copies = clamp(parse_array(views[1]).size[2], 1, INT64_MAX);
  p.variance = parse_dense(views[1], "variance", {1, points, copies}, dtype);
  p.x_time = parse_dense(views[2], "the time of x", {1, points, 1}, dtype);
  p.grad_time = parse_dense(views[3], "the time of grad", {1, rows, 1}, dtype);
  p.momentum_time = parse_dense(views[4], "the time of momentum", {1, points, 1}, dtype);
  return p;
}

template <class Op>
RowProblem parse_rows_of(RowOp op, py::handle x, py::handle y, py::handle result) {
  using Traits = RowTraits<Op>;
  RowProblem p{};
  p.op = op;
  p.x = parse_points(x, "x");
  p.y = checked_rows(parse_array(y), "y", p.x.dtype);
  require(p.x.size[0] == 1 && p.y.size[0] == 1, "a row op's input", "must be a matrix");
  require(p.y.given == Traits::kTakesY, "y", "does not fit the op");
  require(!p.y.given || p.y.size[1] == p.rows(), "y", "has the wrong number of rows");
  require(!Traits::kMixes || p.y.size[2] == p.x.size[2], "y", "has the wrong width");
  const int64_t width = Traits::kGivesNumber ? 1 : (Traits::kGivesY ? p.y : p.x).size[2];
  p.out = checked_rows(parse_shaped(result, "result", 1, p.rows(), width), "result", p.x.dtype);
  require(p.out.given, "result", "is missing");
  return p;
}

inline RowProblem parse_rows(const std::string& op, py::handle x, py::handle y, py::handle result) {
#define X(name, Op) \
  if (op == name) return parse_rows_of<Op<double>>(RowOp::k##Op, x, y, result);
  HYPERBOLIC_ROW_OPS(X)
#undef X
  throw std::invalid_argument("there is no row op called " + op);
}

// `run(problem, context)` launches the kernels. The context is the number of threads on the CPU,
// and the device and stream on a GPU.
template <class Context, class Run>
void define_ops(py::module_& module, Run run) {
  using View = py::handle;
  using Name = const std::string&;
  module.def("cdist", [run](Name geometry, View x, View y, View c, bool squared, bool floored,
                            View out, View gaps, Context context) {
    PairProblem p = parse_pairs(PairOp::kCdist, geometry, x, y, parse_space(c, floored), squared);
    p.out = checked_rows(parse_matrix(p, out, "out"), "out", p.x.dtype);
    parse_gaps(p, gaps);
    run(p, context);
  });
  module.def("cdist_backward", [run](Name geometry, View grad, View gaps, View x, View y, View c,
                                     bool squared, bool floored, View grad_x, View grad_y,
                                     View grad_c, Context context) {
    PairProblem p =
        parse_pairs(PairOp::kCdistBackward, geometry, x, y, parse_space(c, floored), squared);
    p.target = parse_matrix(p, grad, "grad");
    parse_gaps(p, gaps);
    p.grad_x = parse_like(grad_x, "grad_x", p.x);
    p.grad_y = parse_like(grad_y, "grad_y", p.y);
    p.grad_c = parse_grad_c(grad_c, p.segments);
    run(p, context);
  });
  module.def("nearest", [run](Name geometry, View x, View y, View c, int64_t k, View heaps,
                              Context context) {
    PairProblem p = parse_pairs(PairOp::kKnn, geometry, x, y, parse_space(c, false), false);
    p.k = k;
    const int64_t size = parse_array(heaps).size[2];
    require(p.y.given && k > 0 && k <= size / 2 && size % (2 * k) == 0, "k", "does not fit");
    p.shares = size / (2 * k);
    p.states = checked_rows(parse_shaped(heaps, "heaps", p.segments, p.x.size[1], size), "heaps",
                            Dtype::kFloat64);
    run(p, context);
  });
  module.def("count", [run](Name geometry, View x, View y, View c, View x_starts, View x_excluded,
                            View starts, View roots, View bands, View counts, Context context) {
    PairProblem p = parse_pairs(PairOp::kRanks, geometry, x, y, parse_space(c, false), false);
    p.of_x = parse_side(p, p.x.size[1], py::none(), x_starts, x_excluded, py::none());
    p.bars = parse_bars(p, starts, roots, bands, counts);
    p.shares = p.bars.counts.size[1];
    run(p, context);
  });
  module.def("pairwise_loss", [run](Name geometry, View x, View target, View lengths, View c,
                                    bool squared, bool l2, int64_t divisor, View loss, View grad_x,
                                    View grad_c, Context context) {
    PairProblem p =
        parse_pairs(PairOp::kPairwiseLoss, geometry, x, py::none(), parse_space(c, false), squared);
    p.l2 = l2;
    p.divisor = divisor;
    p.target = parse_matrix(p, target, "target");
    p.lengths = parse_indices(lengths, "lengths", p.segments);
    parse_loss_outputs(p, loss, grad_x, grad_c);
    run(p, context);
  });
  module.def("tree_loss", [run](Name geometry, View x, View order, View depth, View offsets, View c,
                                bool squared, bool l2, int64_t divisor, View loss, View grad_x,
                                View grad_c, Context context) {
    PairProblem p =
        parse_pairs(PairOp::kTreeLoss, geometry, x, py::none(), parse_space(c, false), squared);
    p.l2 = l2;
    p.divisor = divisor;
    require(p.segments == 1, "x", "must be a matrix");
    p.segments = parse_array(offsets).size[2] - 1;
    require(p.segments >= 0 && !offsets.is_none() && !order.is_none() && !depth.is_none(), "trees",
            "are incomplete");
    require(p.segments > 0 || p.x.size[1] == 0, "the trees", "do not cover x");
    p.offsets = parse_indices(offsets, "offsets", p.segments + 1);
    p.order = parse_indices(order, "order", p.x.size[1]);
    p.depth = parse_indices(depth, "depth", p.x.size[1]);
    parse_loss_outputs(p, loss, grad_x, grad_c);
    run(p, context);
  });
  module.def("logsumexp", [run](Name geometry, View x, View y, View c, bool squared,
                                View temperature, View skipped, View x_starts, View x_excluded,
                                View x_tallies, View y_starts, View y_excluded, View y_tallies,
                                Context context) {
    PairProblem p = parse_pairs(PairOp::kLogsumexp, geometry, x, y, parse_space(c, false), squared);
    parse_temperature(p, temperature);
    p.of_x = parse_side(p, p.x.size[1], skipped, x_starts, x_excluded, x_tallies);
    p.of_y = parse_side(p, p.y.size[1], py::none(), y_starts, y_excluded, y_tallies);
    require(p.of_x.tallies.given, "tallies", "are missing");
    p.shares = p.of_x.shares();
    run(p, context);
  });
  module.def(
      "logsumexp_backward",
      [run](Name geometry, View x, View y, View c, bool squared, View temperature, View skipped,
            View x_starts, View x_excluded, View x_weights, View y_starts, View y_excluded,
            View y_weights, View grad_x, View grad_y, View grad_c, Context context) {
        PairProblem p =
            parse_pairs(PairOp::kLogsumexpBackward, geometry, x, y, parse_space(c, false), squared);
        parse_temperature(p, temperature);
        p.of_x = parse_side(p, p.x.size[1], skipped, x_starts, x_excluded, x_weights);
        p.of_y = parse_side(p, p.y.size[1], py::none(), y_starts, y_excluded, y_weights);
        require(p.of_x.weights.given, "weights", "are missing");
        p.grad_x = parse_like(grad_x, "grad_x", p.x);
        p.grad_y = parse_like(grad_y, "grad_y", p.y);
        p.grad_c = parse_grad_c(grad_c, p.segments);
        run(p, context);
      });
  module.def("rows", [run](Name op, View x, View y, View c, double eps, bool floored,
                           double min_radius, double ceiling, View out, Context context) {
    RowProblem p = parse_rows(op, x, y, out);
    p.space = parse_space(c, floored, Clip::from_eps(eps, ceiling));
    p.space.min_radius = min_radius;
    run(p, context);
  });
  module.def("rows_backward",
             [run](Name op, View grad, View x, View y, View c, double eps, bool floored,
                   double min_radius, View grad_x, View grad_y, View grad_c, Context context) {
               RowProblem p = parse_rows(op, x, y, grad);
               std::swap(p.grad, p.out);
               p.space = parse_space(c, floored, Clip::from_eps(eps, 1));
               p.space.min_radius = min_radius;
               p.grad_x = parse_like(grad_x, "grad_x", p.x);
               p.grad_y = parse_like(grad_y, "grad_y", p.y);
               p.grad_c = parse_grad_c(grad_c, p.rows());
               run(p, context);
             });
  module.def("step", [run](Name geometry, View x, View grad, View rows, View momentum,
                           View variance, View x_time, View grad_time, View momentum_time, View c,
                           double eps, bool follows_geodesic, py::tuple rule, Context context) {
    StepProblem p =
        parse_step(x, grad, rows, {momentum, variance, x_time, grad_time, momentum_time});
    p.space = parse_space(c, true, Clip::from_eps(eps, 1));
    p.follows_geodesic = follows_geodesic;
    p.space.geometry = parse_geometry(geometry);
    const auto at = [&](int field) { return rule[field].cast<double>(); };
    p.rule = {at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
    run(p, context);
  });
}

}  // namespace hyperbolic
