// The sweep: one block's pass over the tiles of its rows and its split of their columns. This is
// the inner part of every pairwise op in CUDA. glossary.h defines the symbols, and sizes.h the
// tile, the packet and the chunk. A reducer is the op's own code, which receives the pairs
// (reductions/reduction.h). cuda/pairs.h has the kernel that runs a sweep.
//
// For each tile, the block takes these steps:
//
//   1. It loads the points into shared memory a chunk of coordinates at a time (panel.h). Each
//      thread sums the squared differences for its pairs, which gives their gap2.
//   2. Each thread turns those into distances, and hands them to the reducer along with their
//      targets. The reducer returns each pair's weight.
//   3. The block goes through the chunks again, and adds the weighted differences to the
//      gradients of its rows.
//   4. If some pairs must be exact, each warp computes those of its threads one by one, in float64.
//
// A symmetric problem is visited in both triangles. In exchange, no other block writes to this
// block's gradients. So there are no floating-point atomics, and every run gives the same bits.
#pragma once

#include "cuda/panel.h"
#include "cuda/targets/reader.h"
#include "reductions/reduction.h"

namespace hyperbolic::cuda {

// `Config` is a `Choices` of cuda/pairs.h.
template <class Config>
class Sweep {
  using T = typename Config::Number;
  using Shape = typename Config::Shape;
  using Op = typename Config::Op;
  using Geometry = typename Config::Geometry;
  using Segment = typename Op::Layout::Segment;
  using Reader = typename Config::Reader;
  using Reducer = typename Config::Reducer;
  using Reduction = typename Config::Reduction;
  static constexpr bool kHasGradient = Reduction::kHasGradient;
  static constexpr int kRows = Shape::kRows, kColumns = Shape::kColumns;
  static constexpr int kRowsEach = Shape::kRowsEach, kColumnsEach = Shape::kColumnsEach;
  static constexpr int kPacket = Packet<T>::kSize;

  // In `add_gradient`, the threads that share a row take one packet of its chunk each.
  static_assert(!kHasGradient || Shape::kAcross == kPackets);

  template <class Value>
  using Pairs = Value[kRowsEach][kColumnsEach];  // one value for each of a thread's pairs

 public:
  // This is the block's shared memory.
  struct Memory {
    Panel<T, kRows> x;
    Panel<T, kColumns> y;
    // Each pair adds its entry here, times p_i - p_j, to the gradient of p_i. The spare packet
    // avoids bank conflicts, as in a panel.
    alignas(16) T weights[kHasGradient ? kColumns : 1][kRows + kPacket];
    // These are for the exact pairs. In registers, they would leave too few for the fast ones.
    double c, exact_grad_log_a[kHasGradient ? kRows : 1];
    Sums exact_sums[kThreads / kWarp];
    typename Reader::Memory target;
    typename Reducer::Memory reducer;
  };

  HYPERBOLIC_DEVICE Sweep(const Op& p, const Workspace<T, Geometry>& work, const Segment& segment,
                          const Rows& rows, double c, Memory& memory)
      : p_(p),
        work_(work),
        segment_(segment),
        rows_(rows),
        memory_(memory),
        curvature_(c),
        chunks_(p.width() > 0 ? divide_up(p.width(), kChunk<T>) : 1),
        walk_(rows, work.splits, p.is_symmetric()),
        target_(p, p.target, rows, memory.target),
        reducer_(p, p.reduction, memory.reducer) {
    if (threadIdx.x == 0) memory.c = c;
  }

  // Runs the sweep, which leaves the gradients of p and log a in the workspace. Returns this
  // thread's part of the sums.
  HYPERBOLIC_DEVICE Sums run() {
    if (is_first_lane()) exact_sums() = {0, 0};
    reducer_.start(rows_);
    if (needs_gradient()) clear_gradient();
    if (walk_.has_tile()) {
      target_.start(walk_.tile());
      load_rows(0);
    }
    // The exact pairs lie outside the loop over fast tiles, which therefore holds none of their
    // float64 code and gives up no registers to it.
#pragma unroll 1
    while (walk_.has_tile()) {
      if (!run_fast_tiles()) break;
      run_exact_pairs(walk_.tile());
      __syncthreads();
      leave_tile();
    }
    reducer_.finish(rows_);
    if (needs_gradient()) store_grad_log_a();
    const Sums exact = is_first_lane() ? exact_sums() : Sums{0, 0};
    return {loss_.total + exact.loss, grad_c_.total + exact.grad_c};
  }

 private:
  HYPERBOLIC_DEVICE static bool is_first_lane() { return threadIdx.x % kWarp == 0; }
  HYPERBOLIC_DEVICE Sums& exact_sums() const { return memory_.exact_sums[threadIdx.x / kWarp]; }
  HYPERBOLIC_DEVICE bool needs_gradient() const { return kHasGradient && work_.grad_p; }
  HYPERBOLIC_DEVICE int64_t position(int i) const { return rows_.position + rows_.first + i; }
  HYPERBOLIC_DEVICE Packet<T>* grad_p(int i) const {
    return work_.grad_p_at(rows_.split, position(i));
  }

  // Runs tiles until one has exact pairs, which are then still to be added. Returns false if it
  // reached the end instead.
  HYPERBOLIC_DEVICE bool run_fast_tiles() {
    aim_at(walk_.tile());
    y_.fetch(0, p_.width());
#pragma unroll 1
    do {
      run_fast_pairs(walk_.tile());
      if (__syncthreads_or(exact_pairs_ != 0)) return true;
      leave_tile();
    } while (walk_.has_tile());
    return false;
  }

  HYPERBOLIC_DEVICE void leave_tile() {
    reducer_.merge(walk_.tile());
    walk_.advance();
  }

  // A tile has a stage for each chunk that it loads. The gaps take the chunks in order, and the
  // gradient takes them in reverse. So the last chunk serves both, and points that fit in one chunk
  // are loaded only once.
  HYPERBOLIC_DEVICE void run_fast_pairs(const Tile& tile) {
    target_.enter(tile);
    reducer_.enter(tile);
    load_stage(0);
    Pairs<typename Reader::Value> targets;
    if constexpr (Reader::kReadsEarly) read_targets(tile, targets);
    Pairs<T> gap2 = {};
    add_gaps(0, gap2);
#pragma unroll 1
    for (int stage = 1; stage < chunks_; ++stage) {
      load_next(stage);
      add_gaps(stage, gap2);
    }
    if constexpr (!Reader::kReadsEarly) read_targets(tile, targets);
    weigh(gap2, targets);
    if constexpr (kHasGradient) {
      if (!needs_gradient()) return;
      __syncwarp();  // The weights of this warp's rows are in place.
      add_gradient(chunks_ - 1, tile.columns);
#pragma unroll 1
      for (int stage = chunks_; stage <= last_stage(); ++stage) {
        load_next(stage);
        add_gradient(chunk_at(stage), tile.columns);
      }
    }
  }

  HYPERBOLIC_DEVICE void read_targets(const Tile& tile, Pairs<typename Reader::Value>& targets) {
    target_.read(tile, [&](auto at) {
      for_each_pair([&](int r, int k) { targets[r][k] = at(Shape::row(r), Shape::column(k)); });
    });
  }

  template <class Use>
  HYPERBOLIC_DEVICE static void for_each_pair(Use use) {
#pragma unroll
    for (int k = 0; k < kColumnsEach; ++k) {
#pragma unroll
      for (int r = 0; r < kRowsEach; ++r) use(r, k);
    }
  }

  HYPERBOLIC_DEVICE int last_stage() const { return (needs_gradient() ? 2 : 1) * (chunks_ - 1); }
  HYPERBOLIC_DEVICE int chunk_at(int stage) const {
    return stage < chunks_ ? stage : 2 * (chunks_ - 1) - stage;
  }

  HYPERBOLIC_DEVICE void load_rows(int chunk) const {
    Loader<T, kRows, Geometry> x;
    x.aim(segment_, p_.x, work_.x, rows_.first, rows_.count);
    x.fetch(chunk, p_.width());
    x.commit(memory_.x);
  }

  // Makes the tile's columns the ones that `y_` fetches.
  HYPERBOLIC_DEVICE void aim_at(const Tile& tile) {
    y_.aim(segment_, p_.columns(), work_.y, tile.first_column, tile.columns);
  }

  // Puts this stage's chunk in the panels, and starts to fetch the columns of the next stage.
  HYPERBOLIC_DEVICE void load_stage(int stage) {
    y_.commit(memory_.y);
    if (chunks_ > 1) load_rows(chunk_at(stage));
    const bool is_last = stage == last_stage();
    if (!is_last || walk_.has_tile(1)) {
      if (is_last) aim_at(walk_.tile(1));
      y_.fetch(is_last ? 0 : chunk_at(stage + 1), p_.width());
    }
    __syncthreads();  // The chunk is in place.
  }

  HYPERBOLIC_DEVICE void load_next(int stage) {
    __syncthreads();  // Every thread is done with the previous chunk.
    load_stage(stage);
  }

  HYPERBOLIC_DEVICE void add_gaps(int chunk, Pairs<T>& gap2) const {
    // Each chunk is summed apart, which makes the rounding error grow with the root of the width.
    Pairs<T> sums = {};
    const int packets = smaller<int64_t>(work_.packets - chunk * kPackets, kPackets);
    // Beyond the width a chunk has zeros, so the last unrolled iteration may overshoot.
#pragma unroll 1
    for (int first = 0; first < packets; first += kPacketsPerTrip) {
#pragma unroll
      for (int packet = first; packet < first + kPacketsPerTrip; ++packet) {
        for_each_pair([&](int r, int k) {
          const Packet<T> u = memory_.x.chunk[Shape::row(r)][packet];
          const Packet<T> v = memory_.y.chunk[Shape::column(k)][packet];
#pragma unroll
          for (int e = 0; e < kPacket; ++e) sums[r][k] += (u[e] - v[e]) * (u[e] - v[e]);
        });
      }
    }
    for_each_pair([&](int r, int k) { gap2[r][k] += sums[r][k]; });
  }

  // Hands the fast pairs to the reducer, stores their weights, and notes which pairs must be exact.
  HYPERBOLIC_DEVICE void weigh(const Pairs<T>& gap2, const Pairs<typename Reader::Value>& targets) {
    const bool squared = p_.squared;
    T a[kRowsEach], gap_floor[kRowsEach], loss = 0, grad_c = 0;
#pragma unroll
    for (int r = 0; r < kRowsEach; ++r) {
      a[r] = memory_.x.a[Shape::row(r)];
      gap_floor[r] = memory_.x.gap_floor[Shape::row(r)];
    }
    exact_pairs_ = 0;
#pragma unroll
    for (int k = 0; k < kColumnsEach; ++k) {
      const int j = Shape::column(k);
      const T a_j = memory_.y.a[j], gap_floor_j = memory_.y.gap_floor[j];
      Distance<T> distances[kRowsEach];
      T grad_d[kRowsEach];
#pragma unroll
      for (int r = 0; r < kRowsEach; ++r) {
        // Beyond the tile's edge a floor is NaN, so that a pair there is neither fast nor exact.
        bool is_fast = gap2[r][k] >= gap_floor[r] + gap_floor_j,
             is_exact = gap2[r][k] < gap_floor[r] + gap_floor_j;
        const Distance<T> distance(gap2[r][k] * (a[r] * a_j), curvature_);
        if constexpr (Reduction::kHasBorderline) {
          if (is_fast && reducer_.is_borderline(Shape::row(r), distance.t))
            is_fast = false, is_exact = true;
        }
        if (is_exact) exact_pairs_ |= 1 << (r * kColumnsEach + k);
        const FastVisit<T> visit{Shape::row(r), j, is_fast, distance.t, distance.value(squared)};
        const Term<T> term = reducer_.add(visit, targets[r][k]);
        if (Reduction::kHasLoss && is_fast) loss += term.loss;
        if constexpr (kHasGradient) {
          distances[r] = distance;
          grad_d[r] = is_fast ? term.weight * distance.factor(squared) * (squared ? 2 : 1) : 0;
          // Near the boundary the slope is tiny, and a tiny weight times it alone would underflow.
          const T slope = is_fast ? distance.slope : 0;
          grad_log_a_[r] += grad_d[r] * (slope * distance.t);
          memory_.weights[j][Shape::row(r)] = 2 * grad_d[r] * (slope * (a[r] * a_j));
        }
      }
      if (kHasGradient && p_.grad_c) {
#pragma unroll
        for (int r = 0; r < kRowsEach; ++r) {
          const T slope = distances[r].slope_in_c(curvature_);
          if (grad_d[r] != 0) grad_c += grad_d[r] * slope;
        }
      }
    }
    loss_.add(loss);
    grad_c_.add(grad_c);
  }

  // Adds one chunk of the rows' gradients. Here a thread has its usual rows, but one packet of
  // their coordinates and all of the columns.
  HYPERBOLIC_DEVICE void add_gradient(int chunk, int columns) const {
    const int packet = threadIdx.x % kPackets;
    const int at = chunk * kPackets + packet;  // In 64 bits this would spill on sm_120.
    Packet<T> of_row[kRowsEach], sums[kRowsEach] = {};
#pragma unroll
    for (int r = 0; r < kRowsEach; ++r) of_row[r] = memory_.x.chunk[Shape::row(r)][packet];
    // Beyond the last column the weights are 0.
#pragma unroll 1
    for (int first = 0; first < columns; first += kColumnsPerTrip) {
#pragma unroll
      for (int j = first; j < first + kColumnsPerTrip; ++j) {
        const Packet<T> of_column = memory_.y.chunk[j][packet];
#pragma unroll
        for (int r = 0; r < kRowsEach; ++r) {
          const T weight = memory_.weights[j][Shape::row(r)];
#pragma unroll
          for (int e = 0; e < kPacket; ++e) sums[r][e] += weight * (of_row[r][e] - of_column[e]);
        }
      }
    }
    // The rows go one at a time. With all their totals in flight, `tree_loss` would spill on
    // sm_100.
#pragma unroll
    for (int r = 0; r < kRowsEach; ++r) {
      if (Shape::row(r) >= rows_.count || at >= work_.packets) continue;
      Packet<T> total = grad_p(Shape::row(r))[at];
#pragma unroll
      for (int e = 0; e < kPacket; ++e) total[e] += sums[r][e];
      grad_p(Shape::row(r))[at] = total;
    }
  }

  HYPERBOLIC_DEVICE void clear_gradient() const {
    if (threadIdx.x < kRows) memory_.exact_grad_log_a[threadIdx.x] = 0;
#pragma unroll 1
    for (int64_t at = threadIdx.x; at < rows_.count * work_.packets; at += kThreads) {
      work_.clear_packet(rows_.split, position(0), at);
    }
  }

  HYPERBOLIC_DEVICE void store_grad_log_a() const {
    __syncthreads();
#pragma unroll
    for (int r = 0; r < kRowsEach; ++r) {
      const int i = Shape::row(r);
      const T fast = sum_lanes(grad_log_a_[r], Shape::kAcross);
      if (i < rows_.count && Shape::column(0) == 0) {
        work_.grad_log_a[rows_.split * work_.positions + position(i)] =
            fast + memory_.exact_grad_log_a[i];
      }
    }
  }

  // Each warp takes the exact pairs of its threads one after another, with all its lanes on each.
  HYPERBOLIC_DEVICE void run_exact_pairs(const Tile& tile) {
    const int lane = threadIdx.x % kWarp;
#pragma unroll 1
    while (const unsigned lanes = __ballot_sync(~0u, exact_pairs_ != 0)) {
      const int owner = __ffs(lanes) - 1, thread = threadIdx.x - lane + owner;
      const int pair = __shfl_sync(~0u, __ffs(exact_pairs_) - 1, owner);
      if (lane == owner) exact_pairs_ &= exact_pairs_ - 1;
      run_exact_pair(tile, Shape::row(pair / kColumnsEach, thread),
                     Shape::column(pair % kColumnsEach, thread));
    }
  }

  HYPERBOLIC_DEVICE void run_exact_pair(const Tile& tile, int i, int j) {
    const Array& columns = p_.columns();
    const int64_t column = tile.first_column + j;
    const TwoRows<T> points{segment_.template point<T>(p_.x, rows_.first + i),
                            segment_.template point<T>(columns, column), p_.width()};
    const auto exact = Geometry(p_.space, memory_.c)
                           .exact(points, work_.x[position(i)].norm2,
                                  work_.y[segment_.first_position(columns) + column].norm2);
    Term<double> term{0, 0};
    if (is_first_lane()) {
      typename Reader::Value target;
      target_.read(tile, [&](auto at) { target = at(i, j); });
      term = reducer_.add(ExactVisit{i, j, exact.root_t(), exact.value(p_.squared)}, target);
      exact_sums().loss += term.loss;
    }
    if (!needs_gradient()) return;
    const double weight = __shfl_sync(~0u, term.weight, 0);
    if (Reduction::kLeavesOut && weight == 0) return;

    const auto grad = exact.gradient(weight, p_.squared);
    if (is_first_lane()) {
      exact_sums().grad_c += grad.c;
      memory_.exact_grad_log_a[i] += grad.log_a;
    }
    points.for_each([&](int64_t at, double x, double y) {
      work_.exact_grad_at(rows_.split, position(i))[at / kPacket][at % kPacket] += grad.at(x, y).x;
    });
  }

  const Op& p_;
  const Workspace<T, Geometry>& work_;
  const Segment& segment_;
  const Rows& rows_;
  Memory& memory_;
  const Curvature<T> curvature_;
  const int chunks_;      // the number of chunks in a point
  TileWalk<Shape> walk_;  // the order of the tiles (tiles.h)
  Reader target_;
  Reducer reducer_;
  Loader<T, kColumns, Geometry> y_;
  // a bit for each of this thread's pairs in the tile that must be exact
  unsigned exact_pairs_ = 0;
  CompensatedSum<T> loss_, grad_c_;
  T grad_log_a_[kRowsEach] = {};
};

}  // namespace hyperbolic::cuda
