// Sizes the grids and queues the kernels. Nothing here waits for the device.
#pragma once

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <string>

#include "cuda/pairs.h"
#include "cuda/rows.h"

namespace hyperbolic::cuda {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next call does not report it again
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

struct Queue {
  cudaStream_t stream;
  // Scratch memory that lasts until the stream has passed this call's kernels.
  std::function<void*(size_t bytes)> allocate;

  template <class... Parameters, class... Arguments>
  void launch(void (*kernel)(Parameters...), int64_t blocks, Arguments... arguments) const {
    if (blocks == 0) return;
    if (blocks > INT32_MAX) throw std::invalid_argument("the input needs more than 2^31 blocks");
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(blocks);  // only the first dimension goes past 65,535
    config.blockDim = dim3(kThreads);
    config.stream = stream;
    check(cudaLaunchKernelEx(&config, kernel, arguments...));
  }

  void clear(void* memory, size_t bytes) const {
    if (bytes > 0) check(cudaMemsetAsync(memory, 0, bytes, stream));
  }
};

// The rows of x against all of their columns.
template <class T, PairTask kTask>
void launch_sweep(PairProblem p, const Queue& queue) {
  constexpr int64_t kEnoughBlocks = 1024, kLeastTilesPerSplit = 2;
  const int64_t slots = slot_count(p);
  if (slots == 0) {
    if (p.loss.given) queue.clear(p.loss.data, p.loss.size[2] * sizeof(T));
    if (p.grad_c) queue.clear(p.grad_c, p.segments * sizeof(double));
    return;
  }
  Workspace work{1, nullptr, nullptr};
  if (kTask == PairTask::kNearest) {
    work.splits = p.heaps();
  } else if (!p.loss.given) {  // Too few rows to fill the device share their columns out.
    const int64_t tiles = divide_up((p.y.given ? p.y : p.x).size[1], kColumns);
    work.splits =
        std::max<int64_t>(std::min(kEnoughBlocks / slots, tiles / kLeastTilesPerSplit), 1);
  }
  const int64_t blocks = slots * work.splits;
  if (p.loss.given || p.grad_c) {
    work.sums = static_cast<Sums*>(queue.allocate((blocks + 1) * sizeof(Sums)));
    work.finished = reinterpret_cast<unsigned*>(work.sums + blocks);
    queue.clear(work.finished, sizeof(unsigned));
  }
  const Array grad_x = p.grad_x;
  const bool has_copies = grad_x.given && work.splits > 1;
  const int64_t elements = p.x.size[0] * p.x.size[1] * p.width();
  if (has_copies) {
    p.grad_x.data = queue.allocate(work.splits * elements * sizeof(T));
    p.grad_x.stride[0] = p.x.size[1] * p.width();
    p.grad_x.stride[1] = p.width();
  }
  queue.launch(pair_kernel<T, kTask>, blocks, p, work);
  if (has_copies) {
    queue.launch(sum_copies_kernel<T>, divide_up(elements, kThreads),
                 static_cast<const T*>(p.grad_x.data), work.splits, grad_x);
  }
}

template <class T>
void launch_gradient(PairProblem p, const Queue& queue) {
  if (p.pairs.dtype != p.x.dtype) throw std::invalid_argument("grad has the wrong dtype");
  if (p.grad_x.given || !p.grad_y.given) {
    launch_sweep<T, PairTask::kDistanceGradient>(p, queue);
    p.grad_c = nullptr;
  }
  if (!p.grad_y.given) return;
  std::swap(p.x, p.y);
  std::swap(p.grad_x, p.grad_y);
  std::swap(p.pairs.size[1], p.pairs.size[2]);
  std::swap(p.pairs.stride[1], p.pairs.stride[2]);
  launch_sweep<T, PairTask::kDistanceGradient>(p, queue);
}

template <class T>
void launch_in(const PairProblem& p, const Queue& queue) {
  switch (p.task) {
    case PairTask::kDistances:
      return launch_sweep<T, PairTask::kDistances>(p, queue);
    case PairTask::kDistanceGradient:
      return launch_gradient<T>(p, queue);
    case PairTask::kNearest:
      return launch_sweep<T, PairTask::kNearest>(p, queue);
    case PairTask::kTargetLoss:
      return launch_sweep<T, PairTask::kTargetLoss>(p, queue);
    case PairTask::kTreeLoss:
      if (p.segments == 0 && p.x.size[1] > 0)
        throw std::invalid_argument("the trees do not cover x");
      return launch_sweep<T, PairTask::kTreeLoss>(p, queue);
  }
}

template <class T>
void launch_in(const RowProblem& p, const Queue& queue) {
  // All of a row's lanes repeat its scalar work, so each should have several packets to move.
  constexpr int kPacketsPerLane = 4;
  int lanes = 1;
  while (lanes < kWarp &&
         lanes * kPacketsPerLane * Packet<T>::kSize < std::max(p.x.size[2], p.y.size[2]))
    lanes *= 2;
  const int64_t blocks = divide_up(p.rows() * lanes, kThreads);
  switch (p.op) {
#define X(name, Op)                                                                               \
  case RowOp::k##Op:                                                                              \
    return queue.launch(p.out.given ? row_kernel<T, Op, true> : row_kernel<T, Op, false>, blocks, \
                        p, lanes);
    HYPERBOLIC_ROW_OPS(X)
#undef X
  }
}

template <class Problem>
void launch(const Problem& p, const Queue& queue) {
  p.x.dtype == Dtype::kFloat32 ? launch_in<float>(p, queue) : launch_in<double>(p, queue);
}

}  // namespace hyperbolic::cuda
