// The CPU kernels' tile size, and the other numbers that were chosen for speed. Those that Python
// needs are in kernels/tuning.py. The width of a vector follows from the instruction set (simd.h).
#pragma once

#include <stdint.h>

namespace hyperbolic {

// A tile has this many rows and columns, so that a uint64_t has a bit for each of its columns.
constexpr int kTile = 64;
constexpr int kScratchAlignment = 64;

// A panel of about this many coordinates stays in the L2 cache along with its gradient.
constexpr int64_t kPanelElements = 1 << 16;
constexpr int64_t kShortestPanel = 512, kLongestPanel = 1024;  // These bound that limit, in points.

// Attention takes blocks of up to so many rows, and up to so many rows of an item one at a time.
constexpr int kAttentionRows = 4 * kTile, kMostScannedRows = 4;
// Its backward pass spends at most this on copies of gradients, which let threads share a head.
constexpr int64_t kMostCopiedGradientBytes = 64 << 20;

// A pairwise op takes one more thread for each so many multiply-adds, or about ten microseconds.
constexpr double kLeastPairCostPerThread = 2e5;
// A row op takes one more for each so many elements. A row's scalar work counts as `kRowCost`.
constexpr int64_t kLeastRowCostPerThread = 1 << 14, kRowCost = 32;

}  // namespace hyperbolic
