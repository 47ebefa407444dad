// A reduction says what becomes of the pairs of a pairwise op: they are written out, summed into a
// loss, searched for neighbours, and so on. glossary.h defines the symbols and the words.
//
// It has two parts. A struct derived from `ReductionBase` holds its arguments and tells the
// launchers what it needs. A specialisation of `Reducer` for that struct, one for the CPU and one
// for CUDA, receives the pairs and has the scratch memory. The kernels call its steps in this
// order:
//
//   start(rows)          before some rows meet their split of the columns
//   enter(tile)          before each tile
//   add(visit, target)   for each pair; it returns the pair's `Term`
//   merge(tile)          once all of a tile's pairs have been added
//   finish(rows)         after the last tile
//
// A reduction that is only a formula needs no `Reducer`. It has a function `term(value, target)`.
#pragma once

#include "targets/target.h"

namespace hyperbolic {

// The fast pair at (i, j) of its tile. On the CPU, the lanes hold the columns from j on.
template <class Real>
struct FastVisit {
  int i, j;
  decltype(Real() > Real()) is_fast;  // If this is false, t and the value mean nothing.
  Real t, value;
};

// An exact pair, which is added after the fast ones. It has the root of t, since t could underflow.
struct ExactVisit {
  int i, j;
  double root_t, value;
};

// What a pair adds to the loss, and the derivative of the loss in the pair's value. The kernels sum
// the former, and take the latter back to the points and to c.
template <class Real>
struct Term {
  Real loss, weight;
};

// Says how far a fast pair must be computed: up to t, up to dd/dt, or up to d itself. Each further
// step costs the CPU a loop.
enum class Needs { kT, kSlope, kDistance };

// The number of partial results that the caller has allocated for each row and for each column, one
// for each split. It is 0 for a side that has no results of its own.
struct Splits {
  int64_t of_rows, of_columns;
};

// Every reduction inherits these members as defaults.
struct ReductionBase {
  static constexpr bool kHasGradient = false;  // whether its terms have weights
  static constexpr bool kHasLoss = false;      // whether it derives from `SegmentLosses`
  // This says whether a pair of weight 0 may have a NaN distance, which must then spoil nothing.
  static constexpr bool kLeavesOut = false;
  // This says that it only selects or counts each row's columns, so their order does not matter.
  static constexpr bool kIgnoresOrder = false;
  // This says that it may want the exact t of a fast pair. CUDA then asks the reducer
  // `is_borderline(i, t)`, and treats such a pair as exact. The CPU instead calls
  // `resolve(tile, exact_root)` before `merge`, where `exact_root(i, j)` gives the exact root of t.
  static constexpr bool kHasBorderline = false;

  void read(Arguments&, const PairProblem&) {}
  // Exchanges the rows and the columns, for the pass in which CUDA reduces the columns.
  void swap_sides() {}
  Splits splits() const { return {0, 0}; }
  static HYPERBOLIC_INLINE Needs needs(const PairProblem&) { return Needs::kDistance; }

  // Returns the factor on the loss and on the gradients of a segment with so many points.
  HYPERBOLIC_INLINE double scale(int64_t /* points */) const { return 1; }

  // Returns the array with a number for each pair that it writes, so that the CPU can prefetch it.
  HYPERBOLIC_INLINE const Array* matrix() const { return nullptr; }
  // Returns the array in which the CPU keeps each pair's gap2 from a forward pass for the backward
  // pass, if there is one. It is read if the reduction has a gradient, and is written otherwise.
  HYPERBOLIC_INLINE const Array* saved_gaps() const { return nullptr; }
};

// The base of a reduction whose terms are summed into a loss for each segment.
struct SegmentLosses : ReductionBase {
  static constexpr bool kHasLoss = true, kHasGradient = true;
  int64_t divisor;  // 0 keeps the segments' losses apart; otherwise their sum is divided by this
  Array loss;       // (segments), or (1) with a divisor

  void read(Arguments& arguments, const PairProblem& p) {
    divisor = int64_t(arguments.number("divisor"));
    loss = arguments.dense("loss", {1, 1, divisor ? 1 : p.segments}, p.x.dtype);
  }
};

// Every reducer inherits the steps that it has no use for.
struct ReducerBase {
  struct Memory {};  // scratch memory on the CPU, and shared memory on a GPU

  template <class Rows>
  HYPERBOLIC_INLINE void start(const Rows&) {}
  template <class Tile>
  HYPERBOLIC_INLINE void enter(const Tile&) {}
  template <class Tile>
  HYPERBOLIC_INLINE void merge(const Tile&) {}
  template <class Rows>
  HYPERBOLIC_INLINE void finish(const Rows&) {}
};

// This is the reducer of a reduction that is only a formula.
template <class Reduction>
struct FormulaReducer : ReducerBase {
  const Reduction formula;

  HYPERBOLIC_INLINE FormulaReducer(const PairProblem&, const Reduction& formula, Memory&)
      : formula(formula) {}

  template <class Visit, class Target>
  HYPERBOLIC_INLINE auto add(const Visit& visit, Target target) const {
    return formula.term(visit.value, target);
  }
};

}  // namespace hyperbolic
