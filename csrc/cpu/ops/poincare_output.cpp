// The CPU's kernels for the last step of the Poincare layers. ops/poincare_output.h has their
// arguments, and formulas/poincare_output.h their formulas.
//
// They take a group of points at a time, with one point in each lane, and go over the outputs in
// several short passes. What a pass leaves for the next stays in the thread's scratch memory.
#include "ops/poincare_output.h"

#include "arena.h"
#include "cpu/channels.h"
#include "cpu/interleaved.h"

namespace hyperbolic::poincare {

// `run` does one of so many `parts` of the work.
struct Kernel {
  size_t (*scratch_bytes)(int64_t outputs);
  void (*run)(const PoincareOutput& p, int64_t part, int64_t parts, void* scratch);
};

namespace {

using Real = Vec<double>;   // one output of each point
using Block = Interleaved;  // `kParts` outputs of each point

// `planes` has an element for each output, and the other arrays one for each block. The outputs
// that fill up the last block are all zeros, which add nothing to any sum.
struct Scratch {
  AlignedArena<kScratchAlignment> arena;
  int64_t blocks;
  Plane<double>* planes;
  Block *products, *values;
  Distance<Block>* distances;
  Coordinate<Block>* coordinates;
  PlaneSums<Block>* sums;

  HYPERBOLIC_INLINE Scratch(void* memory, int64_t outputs)
      : arena{uintptr_t(memory)}, blocks(divide_up(outputs, kParts)) {
    planes = arena.take<Plane<double>>(blocks * kParts);
    products = arena.take<Block>(blocks);
    values = arena.take<Block>(blocks);
    distances = arena.take<Distance<Block>>(blocks);
    coordinates = arena.take<Coordinate<Block>>(blocks);
    sums = arena.take<PlaneSums<Block>>(blocks);
  }

  static size_t bytes(int64_t outputs) { return Scratch(nullptr, outputs).arena.next; }
};

HYPERBOLIC_INLINE Real& output_of(Block* blocks, uint64_t k) {
  return blocks[k / kParts].parts[k % kParts];
}

template <class T>
class Worker : Scratch {
 public:
  HYPERBOLIC_INLINE Worker(const PoincareOutput& p, void* memory)
      : Scratch(memory, p.width), p_(p), space_(p.space), of_blocks_(p.space) {
    for_each_output_vector([&](int64_t at, int count, const Parameters<Real>& parameters) {
      const Plane<Real> of = parameters.plane();
      for (int i = 0; i < count; ++i)
        planes[at + i] = {of.gain.raw[i], of.offset.raw[i], of.power.raw[i]};
    });
    for (int64_t k = p.width; k < blocks * kParts; ++k) {
      planes[k] = {0, 0, 0};
      output_of(products, k) = output_of(values, k) = 0;
    }
  }

  HYPERBOLIC_INLINE void forward(Span group) const {
    const Input<Block> input = read(group);
    Block largest = 0, ww = 0;
    for (int64_t b = 0; b < blocks; ++b) {
      values[b] = plane(b).power * distance(products[b], input, plane(b), of_blocks_).d;
      largest = larger(largest, magnitude(values[b]));
    }
    const Block shift = shift_of(largest);
    for (int64_t b = 0; b < blocks; ++b) {
      values[b] = coordinate(values[b], shift, of_blocks_).w;
      ww += values[b] * values[b];
    }
    const Real scale = to_ball(ww.sum(), space_);
    write_group<T>(p_, p_.out, group, [&](int64_t k) { return scale * output_of(values, k); });
  }

  HYPERBOLIC_INLINE void backward_of_split(int64_t split) const {
    for (int64_t b = 0; b < blocks; ++b) sums[b] = {0, 0, 0, 0};
    const Span points = part_of(p_.points(), split, p_.splits());
    for_each_group(p_, points, [&](Span group) { backward_of_group(group); });
    for_each_output_vector([&](int64_t at, int count, const Parameters<Real>& parameters) {
      using Sums = PlaneSums<Block>;
      const auto total = [&](Block Sums::* which) {
        Real lanes[kLanes<double>] = {};
        for (int i = 0; i < count; ++i)
          lanes[i] = (sums[(at + i) / kParts].*which).parts[(at + i) % kParts];
        return sum_each(lanes);
      };
      const ParameterGradients<Real> grad = parameters.backward(
          {total(&Sums::gain), total(&Sums::offset), total(&Sums::power), total(&Sums::c)});
      store(p_.sums.at<double>(split, 0, at), grad.weight_norm2, count);
      store(p_.sums.at<double>(split, 1, at), grad.bias, count);
      store(p_.sums.at<double>(split, 2, at), grad.c, count);
    });
  }

 private:
  // Calls `use(start, count, parameters)` for each vector of outputs.
  template <class Use>
  HYPERBOLIC_INLINE void for_each_output_vector(Use use) const {
    for (int64_t at = 0; at < p_.width; at += kLanes<double>) {
      const int count = smaller<int64_t>(kLanes<double>, p_.width - at);
      const Real bias = p_.bias ? load(p_.bias + at, count) : Real(0);
      use(at, count, Parameters<Real>(load(p_.weight_norm2 + at, count), bias, space_));
    }
  }

  HYPERBOLIC_INLINE Plane<Block> plane(int64_t block) const {
    const Plane<double>* const of = planes + block * kParts;
    return {from_parts<Block>([&](int i) { return of[i].gain; }),
            from_parts<Block>([&](int i) { return of[i].offset; }),
            from_parts<Block>([&](int i) { return of[i].power; })};
  }

  // Fills in the group's products, and returns its inputs.
  HYPERBOLIC_INLINE Input<Block> read(Span group) const {
    read_group<T>(p_, p_.x, group, [&](int64_t k, Real x) { output_of(products, k) = x; });
    const Input<Real> of = lift(load(p_.zz + group.start, int(group.count)), p_.is_tangent);
    return {of.stretch, of.height, of.d_stretch, of.d_height};
  }

  // Returns each point's shift, given the largest |v| in each part.
  HYPERBOLIC_INLINE Real shift_of(const Block& largest) const {
    return shift_for(exponent(largest.reduce([](Real a, Real b) { return larger(a, b); }), space_));
  }

  // A spare lane has the gradient 0, and so adds nothing to the sums.
  HYPERBOLIC_INLINE void backward_of_group(Span group) const {
    const Input<Block> input = read(group);
    read_group<T>(p_, p_.grad, group, [&](int64_t k, Real g) { output_of(values, k) = g; });
    Block largest = 0;
    for (int64_t b = 0; b < blocks; ++b) {
      distances[b] = distance(products[b], input, plane(b), of_blocks_);
      largest = larger(largest, magnitude(plane(b).power * distances[b].d));
    }
    const Block shift = shift_of(largest);
    PointSums<Block> dots;
    for (int64_t b = 0; b < blocks; ++b) {
      coordinates[b] = coordinate(plane(b).power * distances[b].d, shift, of_blocks_);
      dots.add(products[b], values[b], input, plane(b), distances[b], coordinates[b]);
    }
    const PointSums<Real> of_point{dots.ww.sum(), dots.gw.sum(), dots.gu.sum(), dots.wu.sum()};
    const Pullback<Real> back = of_point.pullback(space_.c);
    store(p_.grad_zz + group.start, of_point.grad_zz(back, space_.c), int(group.count));
    for (int64_t b = 0; b < blocks; ++b) {
      values[b] = backward(products[b], values[b], input, plane(b), distances[b], coordinates[b],
                           {back.of_g, back.of_w}, of_blocks_, p_.needs_c, sums[b]);
    }
    write_group<T>(p_, p_.grad_x, group, [&](int64_t k) { return output_of(values, k); });
    // A point that is NaN must not spoil the next group.
    for (int64_t k = p_.width; k < blocks * kParts; ++k) output_of(values, k) = 0;
  }

  const PoincareOutput p_;
  const Curvature<Real> space_;
  const Curvature<Block> of_blocks_;
};

template <class T>
HYPERBOLIC_FLATTEN void run_part(const PoincareOutput& p, int64_t part, int64_t parts,
                                 void* scratch) {
  const Worker<T> worker(p, scratch);
  if (p.out.given) {
    for_each_group(p, part_of(p.points(), part, parts), [&](Span group) { worker.forward(group); });
  } else {
    const Span splits = part_of(p.splits(), part, parts);
    for (int64_t i = 0; i < splits.count; ++i) worker.backward_of_split(splits.start + i);
  }
}

#if HYPERBOLIC_SET == 0
template <bool kForward>
void launch(Arguments& arguments, const Context& context) {
  constexpr int kCost = 8;  // Each coordinate takes a logarithm and an exponential.
  const PoincareOutput p = read_op<PoincareOutput>(arguments, kForward);
  prefer_huge_pages(kForward ? p.out : p.grad_x);
  const Kernel kernel = compiled_for<PoincareOutput, Kernel>(context.set, p);
  int workers = workers_for(p, kCost, context);
  if (!kForward) workers = smaller<int64_t>(workers, p.splits());
  struct alignas(kScratchAlignment) Line {
    char bytes[kScratchAlignment];
  };
  const size_t lines = kernel.scratch_bytes(p.width) / sizeof(Line);
  const std::unique_ptr<Line[]> scratch(new Line[workers * lines]);
  run_in_parallel(context, workers, [&](int64_t worker) {
    kernel.run(p, worker, workers, scratch.get() + worker * lines);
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
  return {poincare::Scratch::bytes,
          p.dtype == Dtype::kFloat32 ? poincare::run_part<float> : poincare::run_part<double>};
}

}  // namespace hyperbolic
