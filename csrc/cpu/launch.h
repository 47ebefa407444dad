// Spreads a problem over the threads and gathers its results.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "cpu/pages.h"
#include "cpu/schedule.h"
#include "cpu/threads.h"
#include "layouts/packed.h"
#include "layouts/padded.h"

namespace hyperbolic {

// How many points of x each segment has. Lengths and indices steer the kernels' addresses.
template <class Layout>
std::vector<int64_t> checked_counts_in(const PairProblem& p) {
  if (const char* fault = Layout::fault(p)) throw std::invalid_argument(fault);
  std::vector<int64_t> counts(p.segments);
  for (int64_t s = 0; s < p.segments; ++s) counts[s] = Layout(p, s).count;
  return counts;
}

inline std::vector<int64_t> checked_counts(const PairProblem& p) {
#define X(Name, Layout, ...) \
  if (p.op == PairOp::k##Name) return checked_counts_in<Layout>(p);
  HYPERBOLIC_PAIR_OPS(X)
#undef X
  throw std::invalid_argument("there is no such pairwise op");
}

template <class T, class Visit>
void for_each_row(const Array& array, Visit visit) {
  for (int64_t batch = 0; array.given && batch < array.size[0]; ++batch) {
    for (int64_t row = 0; row < array.size[1]; ++row) visit(array.at<T>(batch, row), batch, row);
  }
}

// The problem once per replica: all but the first add their shorter side's gradient to a copy.
template <class T>
class Replicas {
 public:
  Replicas(const PairProblem& p, const Schedule& schedule)
      : problems_(schedule.replicas, p),
        side_(schedule.replicates_x ? &PairProblem::grad_x : &PairProblem::grad_y) {
    const int64_t* size = (p.*side_).size;
    const int64_t elements = size[0] * size[1] * size[2];
    copies_.resize((schedule.replicas - 1) * elements);
    for (int replica = 1; replica < schedule.replicas; ++replica) {
      Array& copy = problems_[replica].*side_;
      copy.data = copies_.data() + (replica - 1) * elements;
      copy.stride[0] = size[1] * size[2];
      copy.stride[1] = size[2];
    }
  }

  const PairProblem& operator[](int replica) const { return problems_[replica]; }

  void merge() const {
    const Array& total = problems_[0].*side_;
    for (size_t replica = 1; replica < problems_.size(); ++replica) {
      for_each_row<T>(problems_[replica].*side_, [&](const T* copy, int64_t batch, int64_t row) {
        T* sum = total.at<T>(batch, row);
        for (int64_t i = 0; i < total.size[2]; ++i) sum[i] += copy[i];
      });
    }
  }

 private:
  std::vector<PairProblem> problems_;
  Array PairProblem::* side_;
  std::vector<T> copies_;
};

// Runs the jobs round by round. Ten times a second the threads stop, and `pause` may throw.
template <class RunJob, class Pause>
void run_rounds(Schedule& schedule, Threads threads, RunJob run_job, Pause pause) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kPatience(100);
  std::vector<PairJob>& jobs = schedule.jobs;
  Clock::time_point deadline = Clock::now() + kPatience;
  for (size_t begin = 0, end = 0; begin < jobs.size();) {
    while (end < jobs.size() && jobs[end].round == jobs[begin].round) ++end;
    if (Clock::now() >= deadline) {
      pause();
      deadline = Clock::now() + kPatience;
    }
    std::atomic<size_t> next{begin};
    threads.run(int(std::min<size_t>(schedule.threads, end - begin)), [&](int64_t worker) {
      for (size_t i; (i = next.fetch_add(1, std::memory_order_relaxed)) < end;) {
        PairJob job = jobs[i];  // a copy: neighbours in the list share cache lines
        run_job(job, worker);
        jobs[i] = job;
        if (Clock::now() >= deadline) break;
      }
    });
    begin = std::min(next.load(), end);
  }
}

template <class T, class Pause>
void launch_pairs(const Kernels& kernels, const PairProblem& p, Threads threads, Pause pause) {
  Schedule schedule(p, checked_counts(p), threads.count);
  if (p.out.given) {
    for (const Array* result : {&p.out, &p.gaps}) prefer_huge_pages(*result);
  }
  for (const Array* grad : {&p.grad_x, &p.grad_y}) {
    prefer_huge_pages(*grad);
    if (!p.lengths && !schedule.jobs.empty()) continue;
    for_each_row<T>(*grad, [&](T* row, int64_t batch, int64_t index) {
      const bool has_pairs = p.lengths && index < p.lengths[batch];
      if (!has_pairs) std::fill_n(row, p.width(), T(0));
    });
  }
  const Replicas<T> replicas(p, schedule);

  struct alignas(kScratchAlignment) Line {
    char bytes[kScratchAlignment];
  };
  const size_t lines = kernels.pair_scratch_bytes(p, schedule.most_rows) / sizeof(Line);
  std::vector<std::unique_ptr<Line[]>> scratch(schedule.threads);
  for (auto& memory : scratch) memory.reset(new Line[lines]);

  const auto run_job = [&](PairJob& job, int64_t worker) {
    kernels.pairs(replicas[job.replica], job, scratch[worker].get());
  };
  run_rounds(schedule, threads, run_job, pause);

  replicas.merge();
  std::vector<double> loss(p.divisor ? 1 : p.segments);
  if (p.grad_c) std::fill_n(p.grad_c, p.segments, 0.);
  for (const PairJob& job : schedule.jobs) {
    loss[p.divisor ? 0 : job.segment] += job.loss;
    if (p.grad_c) p.grad_c[job.segment] += job.grad_c;
  }
  if (p.loss.given) std::copy(loss.begin(), loss.end(), p.loss.at<T>(0, 0));
}

// Calls `run` with each thread's span. A row has so many `elements` to read.
template <class Run>
void share_rows(int64_t rows, int64_t elements, Threads threads, Run run) {
  constexpr int64_t kRowCost = 32, kLeastCostPerThread = 1 << 14;  // in elements
  const int64_t cost = rows * (elements + kRowCost);
  const int workers =
      int(std::clamp<int64_t>(cost / kLeastCostPerThread, 1, std::max(threads.count, 1)));
  threads.run(workers, [&](int64_t worker) {
    const int64_t start = rows * worker / workers, end = rows * (worker + 1) / workers;
    run(Span{start, end - start});
  });
}

inline void launch_rows(const Kernels& kernels, const RowProblem& p, Threads threads) {
  for (const Array* result : {&p.out, &p.grad_x, &p.grad_y}) prefer_huge_pages(*result);
  share_rows(p.rows(), p.x.size[2] + p.y.size[2], threads, [&](Span own) { kernels.rows(p, own); });
}

inline void launch_rows(const Kernels& kernels, const StepProblem& p, Threads threads) {
  share_rows(p.rows(), 3 * p.width(), threads, [&](Span own) { kernels.step(p, own); });
}

}  // namespace hyperbolic
