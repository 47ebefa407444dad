// A tensor as the kernels see it: an address, a dtype, sizes and strides.
#pragma once

#include "formulas/real.h"

namespace hyperbolic {

// These are in the order of `_DTYPES` in kernels/native.py.
enum class Dtype { kFloat32, kFloat64, kFloat16, kBfloat16, kUint8, kInt8, kInt16, kInt32, kInt64 };

// A strided view of a tensor. One with fewer than three dimensions gets leading ones of size 1.
struct Array {
  bool given = false;  // This is false for Python's None.
  void* data = nullptr;
  Dtype dtype = Dtype::kFloat32;
  int64_t size[3] = {1, 1, 1}, stride[3] = {0, 0, 0};

  HYPERBOLIC_INLINE int64_t elements() const { return size[0] * size[1] * size[2]; }

  template <class T>
  HYPERBOLIC_INLINE T* at(int64_t batch, int64_t row, int64_t column = 0) const {
    return static_cast<T*>(data) + batch * stride[0] + row * stride[1] + column * stride[2];
  }
};

// The kernels only ever read the two 16-bit float types, by converting them to float.
struct Bfloat16 {
  uint16_t bits;

  HYPERBOLIC_INLINE operator float() const {
    const uint32_t wide = uint32_t{bits} << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
  }
};

struct Float16 {
  uint16_t bits;

  HYPERBOLIC_INLINE operator float() const {
    const uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                       : exponent == 0 ? fraction * 0x1p-24f
                                       : (fraction + 1024) * 0x1p-25f * (1u << exponent);
    return bits >> 15 ? -size : size;
  }
};

// Calls `visit` with a zero of the C++ type that holds `dtype`.
template <class Visit>
HYPERBOLIC_INLINE auto with_type(Dtype dtype, Visit visit) {
  switch (dtype) {  // clang-format off
    case Dtype::kFloat32: return visit(float{});
    case Dtype::kFloat64: return visit(double{});
    case Dtype::kFloat16: return visit(Float16{});
    case Dtype::kBfloat16: return visit(Bfloat16{});
    case Dtype::kUint8: return visit(uint8_t{});
    case Dtype::kInt8: return visit(int8_t{});
    case Dtype::kInt16: return visit(int16_t{});
    case Dtype::kInt32: return visit(int32_t{});
    default: return visit(int64_t{});
  }  // clang-format on
}

}  // namespace hyperbolic
