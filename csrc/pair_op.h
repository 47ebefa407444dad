// What every pairwise op is made of. glossary.h defines the symbols and the words.
//
// A pairwise op is one pass over tiles of pairs, with four independent choices:
//
//   The geometry   turns each point into its p and a. The call names it (geometries/).
//   The layout     says where a segment's points are stored (layouts/).
//   The target     says what each pair is compared with (targets/target.h).
//   The reduction  says what becomes of the pairs (reductions/reduction.h).
//
// An op has three files, which the build finds by itself:
//
//   ops/<op>.h         derives the op from `PairOp`, and reads its named arguments.
//   cpu/ops/<op>.cpp   registers it by HYPERBOLIC_CPU_PAIR_OP.
//   cuda/ops/<op>.cu   registers it by HYPERBOLIC_CUDA_PAIR_OP.
//
// A target or a reduction that only one op uses is written in those same three files.
#pragma once

#include "geometries/ball.h"
#include "geometries/hyperboloid.h"

namespace hyperbolic {

// The arguments that the pass over the pairs needs, whatever the op.
struct PairProblem {
  Space space{};
  int64_t segments = 0;
  Array x, y;                // (batch, points, width); without y, x is paired with itself
  bool squared = false;      // whether a pair's value is its squared distance
  Array grad_x, grad_y;      // shaped as x and y, if they are wanted
  double* grad_c = nullptr;  // (segments), if it is wanted

  HYPERBOLIC_INLINE int64_t width() const { return x.size[2]; }
  HYPERBOLIC_INLINE bool is_symmetric() const { return !y.given; }
  HYPERBOLIC_INLINE bool needs_gradient() const { return grad_x.given || grad_y.given || grad_c; }
  HYPERBOLIC_INLINE const Array& columns() const { return is_symmetric() ? x : y; }

  // Returns the number of columns of a segment that has so many rows.
  HYPERBOLIC_INLINE int64_t column_count(int64_t rows) const {
    return is_symmetric() ? rows : y.size[1];
  }

  // Returns the shape of an array that has a number for each pair.
  Sizes matrix_sizes() const { return {segments, x.size[1], columns().size[1]}; }
};

// Says which points an op pairs x with. With kXOrY, y may be None, and x is then paired with
// itself.
enum class PairedWith { kX, kY, kXOrY };

template <class LayoutType, class TargetType, class ReductionType>
struct PairOp : PairProblem {
  using Layout = LayoutType;
  using Target = TargetType;
  using Reduction = ReductionType;

  Layout layout;
  Target target;
  Reduction reduction;

  // Reads x, y, c, the geometry and the gradients. Then each choice reads its own arguments.
  PairOp(Arguments& arguments, PairedWith partner) {
    const bool takes_y = partner != PairedWith::kX;
    x = arguments.points("x", {kAny, kAny, kAny});
    if (takes_y) {
      const Presence presence = partner == PairedWith::kY ? kRequired : kOptional;
      y = arguments.dense("y", {x.size[0], kAny, width()}, x.dtype, presence);
    }
    segments = layout.read(arguments, x);
    space.read(arguments, segments);
    if (Reduction::kHasGradient) {
      grad_x = arguments.like("grad_x", x);
      if (takes_y) grad_y = arguments.like("grad_y", y);
      grad_c = arguments.vector<double>("grad_c", segments, kOptional);
    }
    target.read(arguments, *this);
    reduction.read(arguments, *this);
  }

  HYPERBOLIC_INLINE typename Layout::Segment segment(int64_t index) const {
    return {*this, layout, index};
  }
};

// Calls `use(T(), geometry)`, whose arguments only carry types: that of the coordinates, and a
// pointer to the class of the call's geometry.
template <class Use>
void with_number_and_geometry(const PairProblem& p, Use use) {
  const auto with_number = [&](auto* geometry) {
    p.x.dtype == Dtype::kFloat32 ? use(float(), geometry) : use(double(), geometry);
  };
  if (p.space.geometry == GeometryName::kBall) return with_number((Ball<double>*)nullptr);
  with_number((Hyperboloid<double>*)nullptr);
}

}  // namespace hyperbolic
