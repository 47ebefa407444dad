// The kernels "batch_norm_<stage>", one for each stage of formulas/batch_norm.h.
//
// Each takes geometry, c, and the contiguous points x (B, D, L), whose coordinates run along the
// middle dimension. A stage also takes the vectors that it uses: mean (D), bias (D) with scale and
// ceiling, grad (B, D, L), and pull (D) with grad_distance. All but x and grad are in float64.
//
// The B L points are taken in tiles. A stage may write out (B, D, L), and may write each tile's
// sums into that tile's row of `sums`: first the vectors, and then the numbers.
#pragma once

#include "formulas/batch_norm.h"

namespace hyperbolic::batch_norm {

constexpr int kTilePoints = 32;  // This is BATCH_NORM_TILE in kernels/interface.py.

struct Problem {
  Array x, grad, out, sums;
  const double *mean = nullptr, *bias = nullptr, *pull = nullptr;
  const double *scale = nullptr, *grad_distance = nullptr;
  Space space{};

  template <class Stage>
  Problem(Arguments& arguments, Stage) {
    x = arguments.points("x", {kAny, kAny, kAny});
    require(is_contiguous(x), "x", "must be contiguous");
    space.read(arguments, 1);
    if constexpr (Stage::uses(kMean)) mean = arguments.vector<const double>("mean", width());
    if constexpr (Stage::uses(kBias)) {
      bias = arguments.vector<const double>("bias", width());
      scale = arguments.vector<const double>("scale", 1);
      space.ceiling = arguments.number("ceiling");
    }
    if constexpr (Stage::uses(kGrad)) grad = read_like_x(arguments, "grad");
    if constexpr (Stage::uses(kPull)) {
      pull = arguments.vector<const double>("pull", width());
      grad_distance = arguments.vector<const double>("grad_distance", 1);
    }
    if constexpr (Stage::kWrites) out = read_like_x(arguments, "out");
    if constexpr (Stage::kVectors + Stage::kNumbers > 0) {
      const int64_t columns = Stage::kVectors * width() + Stage::kNumbers;
      sums = arguments.dense("sums", {1, tiles(), columns}, Dtype::kFloat64);
    }
  }

  HYPERBOLIC_INLINE int64_t width() const { return x.size[1]; }
  // Returns L, which is also the stride between a point's coordinates.
  HYPERBOLIC_INLINE int64_t inner() const { return x.size[2]; }
  HYPERBOLIC_INLINE int64_t points() const { return x.size[0] * inner(); }
  HYPERBOLIC_INLINE int64_t tiles() const { return divide_up(points(), kTilePoints); }

  HYPERBOLIC_INLINE int points_in(int64_t tile) const {
    return smaller<int64_t>(kTilePoints, points() - tile * kTilePoints);
  }

  // Returns the offset of a point's first coordinate in x, grad or out.
  HYPERBOLIC_INLINE int64_t offset(int64_t point) const {
    return point + point / inner() * inner() * (width() - 1);
  }

  // Returns coordinate `at` of the vectors that a stage uses, given those of the point's own two.
  template <class Stage, class Real>
  HYPERBOLIC_INLINE Vectors<Real> elements(int64_t at, Real across, Real grad) const {
    return {across, grad, Stage::uses(kMean) ? mean[at] : 0, Stage::uses(kBias) ? bias[at] : 0,
            Stage::uses(kPull) ? pull[at] : 0};
  }

  template <class Real>
  HYPERBOLIC_INLINE Batch<Real> batch(const SharedDots& dots) const {
    return {space, dots, scale ? *scale : 0, grad_distance ? *grad_distance : 0};
  }

 private:
  bool is_contiguous(const Array& array) const {
    return array.elements() == 0 || ((width() == 1 || array.stride[1] == inner()) &&
                                     (array.size[0] == 1 || array.stride[0] == width() * inner()));
  }

  Array read_like_x(Arguments& arguments, const char* name) const {
    const Array array = arguments.dense(name, {x.size[0], width(), inner()}, x.dtype);
    require(is_contiguous(array), name, "must be contiguous");
    return array;
  }
};

}  // namespace hyperbolic::batch_norm

// Calls the macro `EACH` with the struct and the kernel's name of every stage.
#define HYPERBOLIC_BATCH_NORM_STAGES(EACH)              \
  EACH(Direction, "batch_norm_direction");              \
  EACH(LightCone, "batch_norm_light_cone");             \
  EACH(Deviation, "batch_norm_deviation");              \
  EACH(Normalise, "batch_norm_normalise");              \
  EACH(SharedGradients, "batch_norm_shared_gradients"); \
  EACH(PointGradients, "batch_norm_point_gradients")
