// The search for neighbours on the CPU. ops/knn.h has its arguments and the heap, and cpu/pairs.h
// the kernel that calls this reducer.
//
// The reducer stores a tile's t. It then compares each row, a vector at a time, with the bound that
// the farthest entry of the row's heap sets, and offers the heap only the few columns that pass.
// A few queries take knn_scan.cpp instead.
#include "ops/knn.h"
#include "cpu/pairs.h"

namespace hyperbolic {
namespace {

template <class T>
class Reducer<Nearest, T> : public ReducerBase {
 public:
  struct Memory {
    T values[kTile * kTile];  // t, or its root for an exact pair
    uint64_t exact[kTile];    // for each row, a bit for each column whose pair is exact
  };

  Reducer(const PairProblem&, const Nearest& nearest, Memory& memory)
      : nearest_(nearest), memory_(memory) {}

  void start(const PairJob& job) {
    split_ = job.split;
    memset(memory_.exact, 0, sizeof memory_.exact);
  }

  HYPERBOLIC_INLINE Term<Vec<T>> add(const FastVisit<Vec<T>>& visit, NoValue) const {
    store(memory_.values + visit.i * kTile + visit.j, select(visit.is_fast, visit.t, NAN));
    return {};
  }

  Term<double> add(const ExactVisit& visit, NoValue) const {
    memory_.values[visit.i * kTile + visit.j] = visit.root_t;
    memory_.exact[visit.i] |= uint64_t{1} << visit.j;
    return {};
  }

  void merge(const Tile& tile) const {
    for (int i = 0; i < tile.rows.count; ++i) {
      const Heap<double> heap = nearest_.heap<double>(tile.segment, tile.rows.start + i, split_);
      const T* row = memory_.values + i * kTile;
      const Vec<T> most = t_bound<T>(heap.keys[0]);
      const uint64_t exact = memory_.exact[i];
      uint64_t candidates = exact;
      for (int j = 0; j < tile.columns.count; j += kLanes<T>) {
        candidates |= (load(row + j) <= most).lanes() << j;
      }
      for (; candidates; candidates &= candidates - 1) {
        const int j = __builtin_ctzll(candidates);
        const T key = exact >> j & 1 ? row[j] : hyperbolic::square_root(row[j]);
        heap.offer(nearest_.k, key, tile.columns.start + j);
      }
      memory_.exact[i] = 0;
    }
  }

 private:
  const Nearest& nearest_;
  Memory& memory_;
  int split_ = 0;
};

}  // namespace

// Several jobs add to each heap, and a split may have no job. So all heaps are emptied first.
struct NearestFromEmptyHeaps : NearestCandidates {
  explicit NearestFromEmptyHeaps(Arguments& arguments) : NearestCandidates(arguments) {
    for (int64_t row = 0; row < segments * x.size[1]; ++row) {
      const Heap<double> heaps = reduction.heap<double>(row / x.size[1], row % x.size[1], 0);
      for (int64_t slot = 0; slot < reduction.keys.size[2]; ++slot) heaps.clear(slot);
    }
  }
};

HYPERBOLIC_CPU_PAIR_OP(NearestFromEmptyHeaps, "nearest_candidates");

#if HYPERBOLIC_SET == 0
static void launch_nearest_first(Arguments& arguments, const Context& context) {
  const NearestFirst p = read_op<NearestFirst>(arguments);
  const int64_t wanted = p.x.elements() * kRowCost / kLeastRowCostPerThread;
  const int workers = threads_for(context, smaller(wanted, p.rows()));
  run_in_parallel(context, workers, [&](int64_t worker) {
    struct Entry : Ranked<double> {
      int64_t slot;
    };
    std::vector<Entry> entries(p.count());
    const int64_t end = p.rows() * (worker + 1) / workers;
    for (int64_t row = p.rows() * worker / workers; row < end; ++row) {
      for (int64_t slot = 0; slot < p.count(); ++slot)
        entries[slot] = {p.candidate(row, slot), slot};
      const auto last = entries.begin() + p.k();
      std::nth_element(entries.begin(), last, entries.end());
      std::sort(entries.begin(), last);
      for (int64_t rank = 0; rank < p.k(); ++rank) p.write(row, entries[rank].slot, rank);
    }
  });
}
#endif

HYPERBOLIC_REGISTER_ONCE(NearestFirst, "nearest_first", launch_nearest_first);

}  // namespace hyperbolic
