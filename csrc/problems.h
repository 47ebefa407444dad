// What a kernel is asked to do, as plain data. bindings.h fills and checks these.
#pragma once

#include <stdint.h>
#include <string.h>

#include "formulas/neighbours.h"
#include "formulas/rows.h"

namespace hyperbolic {

// In the order of `_DTYPES` in kernels/native.py.
enum class Dtype { kFloat32, kFloat64, kFloat16, kBfloat16, kUint8, kInt8, kInt16, kInt32, kInt64 };

// A strided view of a tensor, with leading dimensions of size 1 added up to three.
struct Array {
  bool given;
  void* data;
  Dtype dtype;
  int64_t size[3], stride[3];

  template <class T>
  HYPERBOLIC_INLINE T* at(int64_t batch, int64_t row, int64_t column = 0) const {
    return static_cast<T*>(data) + batch * stride[0] + row * stride[1] + column * stride[2];
  }
};

struct Bfloat16 {
  uint16_t bits;

  HYPERBOLIC_INLINE operator float() const {
    const uint32_t wide = uint32_t{bits} << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
  }
};

struct Float16 {
  uint16_t bits;

  HYPERBOLIC_INLINE operator float() const {
    const uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                       : exponent == 0 ? fraction * 0x1p-24f
                                       : (fraction + 1024) * 0x1p-25f * (1u << exponent);
    return bits >> 15 ? -size : size;
  }
};

// Calls `visit` with a zero of the C++ type that holds `dtype`.
template <class Visit>
HYPERBOLIC_INLINE auto with_type(Dtype dtype, Visit visit) {
  switch (dtype) {  // clang-format off
    case Dtype::kFloat32: return visit(float{});
    case Dtype::kFloat64: return visit(double{});
    case Dtype::kFloat16: return visit(Float16{});
    case Dtype::kBfloat16: return visit(Bfloat16{});
    case Dtype::kUint8: return visit(uint8_t{});
    case Dtype::kInt8: return visit(int8_t{});
    case Dtype::kInt16: return visit(int16_t{});
    case Dtype::kInt32: return visit(int32_t{});
    default: return visit(int64_t{});
  }  // clang-format on
}

// The curvature, by value or, where it lives on the device, by address.
struct CurvatureArgument {
  double value;
  const double* address;

  // A negative or infinite one that the host could not see makes every result NaN.
  HYPERBOLIC_INLINE double read() const {
    const double c = address ? *address : value;
    return c >= 0 && c < INFINITY ? ::fabs(c) : NAN;
  }
};

enum class PairTask { kDistances, kDistanceGradient, kTargetLoss, kTreeLoss, kNearest };

// All pairs within each segment: an item of a batch, or a sentence of packed trees.
struct PairProblem {
  PairTask task;
  int64_t segments;
  Array x, y;   // (batch, points, width); without y, x is paired with itself
  Array pairs;  // (batch, x points, y points): the distances, their gradient, or the targets
  CurvatureArgument c;
  bool squared, l2;
  int64_t divisor;         // of the sum of the losses; 0 keeps them apart
  const int64_t* lengths;  // (segments), or null for full rows
  const int64_t* offsets;  // trees: (segments + 1) first positions
  const int64_t* order;    // trees: the row of x at each preorder position
  const int64_t* depth;    // trees: the depth at each preorder position
  Array loss;              // (segments), or (1) with a divisor
  Array grad_x, grad_y;    // as x and y
  double* grad_c;          // (segments), or null
  bool is_floored;         // see `Margin`
  int64_t k;               // nearest: each row of `pairs` is some heaps of this many neighbours
  Array gaps;              // CPU: as `pairs`, where distances keep squared gaps for their gradient

  HYPERBOLIC_INLINE int64_t width() const { return x.size[2]; }
  HYPERBOLIC_INLINE bool is_symmetric() const { return !y.given; }
  HYPERBOLIC_INLINE bool needs_gradient() const { return grad_x.given || grad_y.given || grad_c; }

  HYPERBOLIC_INLINE int64_t x_count(int64_t segment) const {
    if (task == PairTask::kTreeLoss) return offsets[segment + 1] - offsets[segment];
    return lengths ? lengths[segment] : x.size[1];
  }

  HYPERBOLIC_INLINE int64_t y_count(int64_t segment) const {
    return is_symmetric() ? x_count(segment) : y.size[1];
  }

  HYPERBOLIC_INLINE int64_t heaps() const { return pairs.size[2] / (2 * k); }

  HYPERBOLIC_INLINE Neighbour* heap(int64_t segment, int64_t row, int64_t which) const {
    return reinterpret_cast<Neighbour*>(pairs.at<double>(segment, row)) + which * k;
  }

  HYPERBOLIC_INLINE ExactPair<double> exact_pair(double gap, double xx, double yy) const {
    const double curvature = c.read(), floor = margin_floor(is_floored);
    return {curvature, gap, Margin(1 - curvature * xx, floor), Margin(1 - curvature * yy, floor)};
  }

  // What a segment's sums over ordered pairs are multiplied by.
  HYPERBOLIC_INLINE double result_scale(int64_t count) const {
    return loss.given ? 1 / (double(count) * count * (divisor ? divisor : 1)) : 1;
  }

  // The row of `array` (x, y or a gradient) that holds a segment's point.
  template <class T>
  HYPERBOLIC_INLINE T* point(const Array& array, int64_t segment, int64_t index) const {
    if (task == PairTask::kTreeLoss) return array.at<T>(0, order[offsets[segment] + index]);
    return array.at<T>(segment, index);
  }
};

// A row op: forward if `out` is given, else backward.
struct RowProblem {
  RowOp op;
  Array x, y, out;             // (1, rows, width); a number is a row of width 1
  Array grad, grad_x, grad_y;  // as out, x and y
  double* grad_c;              // (rows), or null
  CurvatureArgument c;
  Clip clip;
  bool is_floored;

  HYPERBOLIC_INLINE int64_t rows() const { return x.size[1]; }
};

}  // namespace hyperbolic
