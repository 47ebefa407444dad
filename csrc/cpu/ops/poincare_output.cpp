// The CPU's kernels for the last step of the Poincare layers. ops/poincare_output.h has their
// arguments, and formulas/poincare_output.h their formulas.
//
// They take a group of points at a time, with one point in each lane, and go over the outputs in
// several short passes. What a pass leaves for the next stays in the thread's scratch memory.
//
// Float32 is over twice as fast as float64, so each split of float32 points tries that first. If it
// meets a point or a plane that is not moderate, where digits or range could run out, it starts
// again in float64.
#include "ops/poincare_output.h"

#include "arena.h"
#include "cpu/channels.h"
#include "cpu/interleaved.h"

namespace hyperbolic::poincare {

struct Kernel {
  size_t (*scratch_bytes)(int64_t outputs);
  void (*run)(const PoincareOutput& p, Span splits, void* scratch);
};

namespace {

// These limits say what is moderate. The height of a result magnifies the rounding error of its
// gradient, and 64 is a distance of 4.85 / sqrt(c) from the origin.
constexpr double kMostHeight = 64;
constexpr double kMostCancellation = 8;  // of a point's products against the planes' offsets
// The first bounds a stretch, a gain and a power. The second bounds v, whose cube must be in range.
constexpr double kMostFactor = 0x1p10, kMostSize = 0x1p20;

constexpr int kParts = kVectorRegisters / 8;  // how many outputs are interleaved in a block

// `planes` has an element for each output, and the other arrays one for each block of outputs. The
// outputs that fill up the last block are all zeros, which add nothing to any sum.
template <class Number>
struct Scratch {
  using Block = Interleaved<Number, kParts>;

  Plane<Number>* planes;
  Block *products, *values;
  Distance<Block>* distances;
  Coordinate<Block>* coordinates;
  PlaneSums<Block>* sums;

  HYPERBOLIC_INLINE Scratch(AlignedArena<kScratchAlignment>& arena, int64_t outputs) {
    const int64_t blocks = divide_up(outputs, kParts);
    planes = arena.take<Plane<Number>>(blocks * kParts);
    products = arena.take<Block>(blocks);
    values = arena.take<Block>(blocks);
    distances = arena.take<Distance<Block>>(blocks);
    coordinates = arena.take<Coordinate<Block>>(blocks);
    sums = arena.take<PlaneSums<Block>>(blocks);
  }
};

size_t scratch_bytes(int64_t outputs) {
  AlignedArena<kScratchAlignment> arena{0};
  Scratch<float>(arena, outputs), Scratch<double>(arena, outputs);
  return arena.next;
}

// Computes in `Number`, on arrays of `T`. A method that returns a bool says whether it met only
// moderate numbers, which in float64 all are.
template <class T, class Number>
class Worker {
 public:
  HYPERBOLIC_INLINE Worker(const PoincareOutput& p, AlignedArena<kScratchAlignment>& arena)
      : p_(p),
        blocks_(divide_up(p.width, kParts)),
        s_(arena, p.width),
        space_(p.space),
        of_blocks_(p.space) {
    for_each_output_vector([&](int64_t at, int count, const Parameters<Vec<double>>& parameters) {
      const Plane<Vec<double>> of = parameters.plane();
      for (int i = 0; i < count; ++i) {
        const double gain = of.gain.raw[i], offset = of.offset.raw[i], power = of.power.raw[i];
        s_.planes[at + i] = {Number(gain), Number(offset), Number(power)};
        has_moderate_planes_ &= gain < kMostFactor && power < kMostFactor;
        offsets2_ += (power * offset) * (power * offset);
      }
    });
    for (int64_t k = p.width; k < blocks_ * kParts; ++k) {
      s_.planes[k] = {0, 0, 0};
      output_of(s_.products, k) = 0;
    }
  }

  HYPERBOLIC_INLINE bool run(int64_t split) const {
    bool is_moderate = !kIsSingle<Number> || has_moderate_planes_;
    const bool is_forward = p_.out.given;
    for (int64_t b = 0; !is_forward && b < blocks_; ++b) s_.sums[b] = {0, 0, 0, 0};
    for_each_group<Number>(p_, part_of(p_.points(), split, p_.splits), [&](Span group) {
      is_moderate = is_moderate && (is_forward ? forward(group) : backward_of(group));
    });
    return is_moderate && (is_forward || write_sums(split));
  }

 private:
  using Real = Vec<Number>;                   // one output of each point
  using Block = Interleaved<Number, kParts>;  // `kParts` outputs of each point

  static HYPERBOLIC_INLINE Real& output_of(Block* blocks, uint64_t k) {
    return blocks[k / kParts].parts[k % kParts];
  }

  // Calls `use(start, count, parameters)` for each vector of outputs.
  template <class Use>
  HYPERBOLIC_INLINE void for_each_output_vector(Use use) const {
    const Curvature<Vec<double>> space(p_.space);
    for (int64_t at = 0; at < p_.width; at += kLanes<double>) {
      const int count = smaller<int64_t>(kLanes<double>, p_.width - at);
      const Vec<double> bias = p_.bias ? load(p_.bias + at, count) : Vec<double>(0);
      use(at, count, Parameters<Vec<double>>(load(p_.weight_norm2 + at, count), bias, space));
    }
  }

  HYPERBOLIC_INLINE Plane<Block> plane(int64_t block) const {
    const Plane<Number>* const of = s_.planes + block * kParts;
    return {from_parts<Block>([&](int i) { return of[i].gain; }),
            from_parts<Block>([&](int i) { return of[i].offset; }),
            from_parts<Block>([&](int i) { return of[i].power; })};
  }

  // Fills in the group's products, and returns its inputs, which are found in float64.
  HYPERBOLIC_INLINE Input<Block> read(Span group) const {
    read_group<T, Number>(p_, p_.x, group,
                          [&](int64_t k, Real x) { output_of(s_.products, k) = x; });
    Number fields[4][kLanes<Number>] = {};
    for (int at = 0; at < group.count; at += kLanes<double>) {
      const int count = smaller<int64_t>(kLanes<double>, group.count - at);
      const auto of = lift(load(p_.zz + group.start + at, count), p_.is_tangent);
      store(fields[0] + at, of.stretch), store(fields[1] + at, of.height);
      store(fields[2] + at, of.d_stretch), store(fields[3] + at, of.d_height);
    }
    return {load(fields[0]), load(fields[1]), load(fields[2]), load(fields[3])};
  }

  static HYPERBOLIC_INLINE Real largest_of(const Block& block) {
    return block.reduce([](Real a, Real b) { return larger(a, b); });
  }

  // Calls `add(block, sums)` for each block, and returns the sums. They are taken in two levels, so
  // that float32 keeps its digits over many outputs.
  template <class Add>
  HYPERBOLIC_INLINE PointSums<Real> sum_over_blocks(Add add) const {
    constexpr int64_t kRun = 32;
    PointSums<Real> total;
    for (int64_t start = 0; start < blocks_; start += kRun) {
      PointSums<Block> sums;
      for (int64_t b = start; b < smaller(start + kRun, blocks_); ++b) add(b, sums);
      total.ww += sums.ww.sum(), total.gw += sums.gw.sum();
      total.gu += sums.gu.sum(), total.wu += sums.wu.sum();
    }
    return total;
  }

  // `largest` is each point's largest |v|. A NaN fails the comparisons.
  HYPERBOLIC_INLINE bool are_moderate(const Input<Block>& input, Real largest, Real ww) const {
    if constexpr (!kIsSingle<Number>) return true;
    const Real height = input.height.parts[0];
    const auto is_tiny = largest > 0 && largest < 1 / kMostSize;
    // Once there is a shift, ww says nothing, so the exponent is tested too.
    const auto is_near =
        exponent(largest, space_) < kLargestExponent && space_.c * ww < kMostHeight * kMostHeight;
    const auto is_in_range =
        input.stretch.parts[0] < kMostFactor && largest < kMostSize && !is_tiny;
    const auto is_good = is_near && is_in_range &&
                         height * height * offsets2_ <= kMostCancellation * kMostCancellation * ww;
    return !(!is_good).lanes();
  }

  HYPERBOLIC_INLINE bool forward(Span group) const {
    const Input<Block> input = read(group);
    Block sizes = 0;
    for (int64_t b = 0; b < blocks_; ++b) {
      s_.values[b] = plane(b).power * distance(s_.products[b], input, plane(b), of_blocks_).d;
      sizes = larger(sizes, magnitude(s_.values[b]));
    }
    const Real largest = largest_of(sizes);
    const Block shift = shift_for(exponent(largest, space_));
    const Real ww = sum_over_blocks([&](int64_t b, PointSums<Block>& sums) {
                      s_.values[b] = coordinate(s_.values[b], shift, of_blocks_).w;
                      sums.ww += s_.values[b] * s_.values[b];
                    }).ww;
    const Real scale = to_ball(ww, space_);
    write_group<T, Number>(p_, p_.out, group,
                           [&](int64_t k) { return scale * output_of(s_.values, k); });
    return are_moderate(input, largest, ww);
  }

  // A spare lane has the gradient 0, and so adds nothing to the sums.
  HYPERBOLIC_INLINE bool backward_of(Span group) const {
    const Input<Block> input = read(group);
    read_group<T, Number>(p_, p_.grad, group,
                          [&](int64_t k, Real g) { output_of(s_.values, k) = g; });
    for (int64_t k = p_.width; k < blocks_ * kParts; ++k) output_of(s_.values, k) = 0;
    Block sizes = 0;
    for (int64_t b = 0; b < blocks_; ++b) {
      s_.distances[b] = distance(s_.products[b], input, plane(b), of_blocks_);
      sizes = larger(sizes, magnitude(plane(b).power * s_.distances[b].d));
    }
    const Real largest = largest_of(sizes);
    const Block shift = shift_for(exponent(largest, space_));
    const PointSums<Real> dots = sum_over_blocks([&](int64_t b, PointSums<Block>& sums) {
      s_.coordinates[b] = coordinate(plane(b).power * s_.distances[b].d, shift, of_blocks_);
      sums.add(s_.products[b], s_.values[b], input, plane(b), s_.distances[b], s_.coordinates[b]);
    });
    const Pullback<Real> back = dots.pullback(space_.c);
    const Real grad_zz = dots.grad_zz(back, space_.c);
    for (int i = 0; i < group.count; ++i) p_.grad_zz[group.start + i] = grad_zz.raw[i];
    for (int64_t b = 0; b < blocks_; ++b) {
      s_.values[b] =
          backward(s_.products[b], s_.values[b], input, plane(b), s_.distances[b],
                   s_.coordinates[b], {back.of_g, back.of_w}, of_blocks_, p_.needs_c, s_.sums[b]);
    }
    write_group<T, Number>(p_, p_.grad_x, group,
                           [&](int64_t k) { return output_of(s_.values, k); });
    return are_moderate(input, largest, dots.ww) && is_finite(grad_zz);
  }

  template <class Vector>
  static HYPERBOLIC_INLINE bool is_finite(Vector v) {
    return !kIsSingle<Number> || !(!(0 * v == 0)).lanes();
  }

  HYPERBOLIC_INLINE bool write_sums(int64_t split) const {
    bool are_finite = true;
    for_each_output_vector([&](int64_t at, int count, const Parameters<Vec<double>>& parameters) {
      using Sums = PlaneSums<Block>;
      const auto total = [&](Block Sums::* which) {
        Real lanes[kLanes<Number>];
        for (int i = 0; i < kLanes<Number>; ++i)
          lanes[i] = i < count ? (s_.sums[(at + i) / kParts].*which).parts[(at + i) % kParts] : 0;
        Number totals[kLanes<Number>];
        store(totals, sum_each(lanes));
        return load_as<double>(totals);
      };
      const ParameterGradients<Vec<double>> grad = parameters.backward(
          {total(&Sums::gain), total(&Sums::offset), total(&Sums::power), total(&Sums::c)});
      store(p_.sums.at<double>(split, 0, at), grad.weight_norm2, count);
      store(p_.sums.at<double>(split, 1, at), grad.bias, count);
      store(p_.sums.at<double>(split, 2, at), grad.c, count);
      are_finite &= is_finite(grad.weight_norm2 + grad.bias + grad.c);
    });
    return are_finite;
  }

  const PoincareOutput p_;
  const int64_t blocks_;
  const Scratch<Number> s_;
  const Curvature<Real> space_;
  const Curvature<Block> of_blocks_;
  bool has_moderate_planes_ = true;
  double offsets2_ = 0;  // about the |w|^2 that the offsets alone would give at the origin
};

template <class T>
HYPERBOLIC_FLATTEN void run_splits(const PoincareOutput& p, Span splits, void* scratch) {
  AlignedArena<kScratchAlignment> arena{uintptr_t(scratch)};
  const Worker<T, double> wide(p, arena);
  const int64_t end = splits.start + splits.count;
  if constexpr (kIsSingle<T>) {
    const Worker<T, float> narrow(p, arena);
    for (int64_t split = splits.start; split < end; ++split) {
      if (!narrow.run(split)) wide.run(split);
    }
  } else {
    for (int64_t split = splits.start; split < end; ++split) wide.run(split);
  }
}

#if HYPERBOLIC_SET == 0
template <bool kForward>
void launch(Arguments& arguments, const Context& context) {
  constexpr int kCost = 4;  // Each coordinate takes a logarithm and an exponential.
  const PoincareOutput p = read_op<PoincareOutput>(arguments, kForward);
  prefer_huge_pages(kForward ? p.out : p.grad_x);
  const Kernel kernel = compiled_for<PoincareOutput, Kernel>(context.set, p);
  const int workers = smaller<int64_t>(workers_for(p, kCost, context), p.splits);
  const ThreadScratch scratch(workers, kernel.scratch_bytes(p.width));
  run_in_parallel(context, workers, [&](int64_t worker) {
    kernel.run(p, part_of(p.splits, worker, workers), scratch[worker]);
  });
}
#endif

HYPERBOLIC_REGISTER_ONCE(Forward, "poincare_output", launch<true>);
HYPERBOLIC_REGISTER_ONCE(Backward, "poincare_output_backward", launch<false>);

}  // namespace
}  // namespace hyperbolic::poincare

namespace hyperbolic {

template <>
poincare::Kernel compiled<HYPERBOLIC_SET, PoincareOutput>(const PoincareOutput& p) {
  return {poincare::scratch_bytes,
          p.dtype == Dtype::kFloat32 ? poincare::run_splits<float> : poincare::run_splits<double>};
}

}  // namespace hyperbolic
