// Says where a point's coordinates lie in a contiguous array (items, width, positions). The kernels
// of the layers take their points in this shape, which fits both memory formats of an image.
//
// An image in torch's default format has an item for each image, and a position for each pixel. A
// matrix, or an image in the format channels_last, has an item for each point, and one position.
#pragma once

#include "arguments.h"

namespace hyperbolic {

struct Channels {
  Dtype dtype;
  int64_t items, width, positions;

  // Takes the shape and the dtype from the argument x.
  explicit Channels(Arguments& arguments) {
    const Array x = arguments.strided("x", {kAny, kAny, kAny});
    dtype = x.dtype, items = x.size[0], width = x.size[1], positions = x.size[2];
    require(dtype == Dtype::kFloat32 || dtype == Dtype::kFloat64, "x",
            "must be float32 or float64");
  }

  // Reads an array that is like x.
  Array read(Arguments& arguments, const char* name) const {
    const Array array = arguments.dense(name, {items, width, positions}, dtype);
    const bool is_contiguous = (items == 1 || array.stride[0] == width * positions) &&
                               (width == 1 || array.stride[1] == positions);
    require(is_contiguous || array.elements() == 0, name, "must be contiguous");
    return array;
  }

  HYPERBOLIC_INLINE int64_t points() const { return items * positions; }
  // Returns whether each point is a contiguous row.
  HYPERBOLIC_INLINE bool has_rows() const { return positions == 1; }

  // Returns the address of a point's first coordinate. The others follow `positions` apart.
  template <class T>
  HYPERBOLIC_INLINE T* point(const Array& array, int64_t index) const {
    const int64_t item = has_rows() ? index : index / positions;
    return static_cast<T*>(array.data) + item * (width - 1) * positions + index;
  }
};

}  // namespace hyperbolic
