// What a kernel is asked to do, as plain data. bindings.h fills and checks these.
#pragma once

#include <stdint.h>
#include <string.h>

#include "formulas/neighbours.h"
#include "formulas/rows.h"
#include "pair_ops.h"
#include "space.h"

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

// Where a point's `Tally` is stored, with the least value that its terms are relative to.
struct StoredTallies {
  double *least, *sum, *moment;
};

// What a softmax knows of the points of x, or of y. What it has no use for is null.
struct SoftmaxSide {
  const int64_t* skipped;   // (segments, points): for each, one of the other side's to leave out
  const int64_t* starts;    // (points + 1): where each one's run of `excluded` begins
  const int64_t* excluded;  // more to leave out, alike in every segment, and rising within a run
  int64_t excluded_count;
  Array tallies;  // Logsumexp: (segments, 3 shares, points), in float64; the caller joins them
  Array weights;  // Softmax: (segments, 2, points): the least value, and the weight of that pair

  HYPERBOLIC_INLINE int64_t shares() const { return tallies.size[1] / 3; }

  HYPERBOLIC_INLINE StoredTallies tallies_at(int64_t segment, int64_t share, int64_t point) const {
    double* const least = tallies.at<double>(segment, 3 * share, point);
    return {least, least + tallies.stride[1], least + 2 * tallies.stride[1]};
  }
};

// A fast t below `low` is below its bar, and one from `high` on is not. Between them it is in
// doubt.
template <class T>
struct Band {
  T low, high;
};

// What a count holds each row's pairs against. A row's bars are adjacent, and fall.
struct Bars {
  const int64_t* starts;  // (points + 1): where each row's run of bars begins
  Array roots;            // (1, segments, bars), in float64: the root of t at each
  Array bands;            // (segments, bars, 2), contiguous within a segment
  Array counts;           // (segments, shares, bars), in int64; they start at 0

  struct Run {
    int64_t begin, end;
  };

  HYPERBOLIC_INLINE Run of_row(int64_t row) const {
    return {clamp(starts[row], 0, roots.size[2]), clamp(starts[row + 1], 0, roots.size[2])};
  }
  HYPERBOLIC_INLINE double root(int64_t segment, int64_t bar) const {
    return *roots.at<double>(0, segment, bar);
  }
  template <class T>
  HYPERBOLIC_INLINE const Band<T>* bands_of(int64_t segment) const {
    return reinterpret_cast<const Band<T>*>(bands.at<T>(segment, 0));
  }
};

// All pairs within each segment: an item of a batch, or a sentence.
struct PairProblem {
  PairOp op;
  Space space;
  int64_t segments;
  Array x, y;  // (batch, points, width); without y, x is paired with itself
  bool squared;

  // For the layout.
  const int64_t* lengths;  // Padded: (segments), or null for full rows
  const int64_t* offsets;  // Packed: (segments + 1) first positions
  const int64_t* order;    // Packed: the row of x at each position

  // For the target.
  Array target;          // Stored, Incoming: (batch, x points, y points)
  const int64_t* depth;  // TreePaths: the depth at each position, which must be in preorder

  // For the reduction.
  Array out;        // Write: as `target`
  Array loss;       // Loss: (segments), or (1) with a divisor
  int64_t divisor;  // Loss: of the sum of the losses; 0 keeps them apart
  bool l2;          // Loss
  Array states;     // Nearest: (batch, x points, shares times the size of a state), in float64
  int64_t shares;   // each row has this many states, which share the columns; the caller joins them
  int64_t k;        // Nearest: a state is a heap of this many neighbours
  Bars bars;        // Count, whose states are its counts

  // For a softmax. A count too knows from `of_x` what to leave out.
  SoftmaxSide of_x, of_y;
  double temperature_value;
  const double* temperature_address;  // instead, if it lives on the device

  Array grad_x, grad_y;  // as x and y
  double* grad_c;        // (segments), or null
  Array gaps;            // CPU: as `target`; a forward pass keeps its squared gaps for the backward

  HYPERBOLIC_INLINE int64_t width() const { return x.size[2]; }
  HYPERBOLIC_INLINE bool is_symmetric() const { return !y.given; }
  HYPERBOLIC_INLINE bool needs_gradient() const { return grad_x.given || grad_y.given || grad_c; }
  HYPERBOLIC_INLINE const Array& columns() const { return is_symmetric() ? x : y; }

  HYPERBOLIC_INLINE double temperature() const {
    return temperature_address ? *temperature_address : temperature_value;
  }

  // Of a segment with so many rows.
  HYPERBOLIC_INLINE int64_t column_count(int64_t rows) const {
    return is_symmetric() ? rows : y.size[1];
  }

  template <class Entry>
  HYPERBOLIC_INLINE Entry* heap(int64_t segment, int64_t row, int64_t share) const {
    static_assert(sizeof(Entry) == sizeof(Neighbour));
    return reinterpret_cast<Entry*>(states.at<double>(segment, row)) + share * k;
  }
};

// A row op: forward if `out` is given, else backward.
struct RowProblem {
  RowOp op;
  Array x, y, out;             // (1, rows, width); a number is a row of width 1
  Array grad, grad_x, grad_y;  // as out, x and y
  double* grad_c;              // (rows), or null
  Space space;

  HYPERBOLIC_INLINE int64_t rows() const { return x.size[1]; }
};

}  // namespace hyperbolic
