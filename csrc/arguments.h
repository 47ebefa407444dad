// How a call reaches its kernel: the named arguments, and the table of kernels by name.
//
// python.h turns Python's keyword arguments into `Arguments`, and calls `run_kernel`. Each op in
// ops/ then reads the ones that it needs. Whatever is missing, unknown or malformed throws
// std::invalid_argument before a kernel starts, which Python sees as a ValueError.
#pragma once

#include "array.h"

namespace hyperbolic {

// Throws the error "<name> <fault>".
[[noreturn]] void refuse(const char* name, const char* fault);

inline void require(bool condition, const char* name, const char* fault) {
  if (!condition) refuse(name, fault);
}

// A number that comes by value, or else from memory that perhaps only the device can read. There it
// may have a value for each item.
struct Scalar {
  double value;
  const double* address;
  int stride;  // 0 if the items share one value, and otherwise 1

  HYPERBOLIC_INLINE double at(int64_t item) const {
    return address ? address[item * stride] : value;
  }
};

// One named argument. Python's None is an array that is not given, and a bool is a number.
struct Argument {
  enum Kind { kArray, kNumber, kText, kList };

  Argument(const char* name, const Array& array = {}) : name(name), kind(kArray), array(array) {}
  Argument(const char* name, double number) : name(name), kind(kNumber), number(number) {}
  Argument(const char* name, const char* text) : name(name), kind(kText), text(text) {}
  Argument(const char* name, const Argument* items, size_t length)
      : name(name), kind(kList), items(items), length(length) {}

  const char* name;
  Kind kind;
  Array array;
  double number = 0;
  const char* text = nullptr;
  const Argument* items = nullptr;  // A list holds numbers, or contiguous matrices.
  size_t length = 0;
  bool is_read = false;
};

// The shape that an array must have. A size may be `kAny`.
struct Sizes {
  int64_t batch, rows, width;
};
constexpr int64_t kAny = -1;

// An optional argument may be None, but the caller must still name it.
enum Presence { kRequired, kOptional };

class Arguments {
 public:
  Arguments(Argument* first, size_t count) : begin_(first), end_(first + count) {}

  double number(const char* name) { return take(name, Argument::kNumber).number; }
  const char* text(const char* name) { return take(name, Argument::kText).text; }

  // Reads a number, or a float64 array with one value or with a value for each of the `items`.
  Scalar scalar(const char* name, int64_t items = 1);
  // Reads an array of any dtype, with any strides.
  Array strided(const char* name, Sizes sizes, Presence presence = kRequired);
  // Reads an array whose last dimension is contiguous. So do the four functions after this one.
  Array dense(const char* name, Sizes sizes, Dtype dtype, Presence presence = kRequired);
  // Reads an array in float32 or float64.
  Array points(const char* name, Sizes sizes);
  // Reads points that may also be in half precision.
  Array stored_points(const char* name, Sizes sizes);
  // Reads an optional array with the shape and the dtype of `model`, such as its gradient.
  Array like(const char* name, const Array& model);

  // Reads `count` numbers in int64 or in float64. The result is null for None.
  template <class Element>
  Element* vector(const char* name, int64_t count, Presence presence = kRequired) {
    const Dtype dtype = std::is_integral_v<Element> ? Dtype::kInt64 : Dtype::kFloat64;
    return static_cast<Element*>(dense(name, {1, 1, count}, dtype, presence).data);
  }

  // Returns the length of a list. After `select`, every list is read as its item at that index.
  size_t length(const char* name) const;
  void select(size_t index) { index_ = index; }

  // Returns the argument of this name, or null.
  Argument* find(const char* name) const;
  void refuse_unread() const;

 private:
  const Argument& take(const char* name, Argument::Kind kind);

  Argument *begin_, *end_;
  size_t index_ = SIZE_MAX;
};

// Constructs an op, which reads its arguments, and checks that the call had no others.
template <class Op, class... Options>
Op read_op(Arguments& arguments, Options... options) {
  const Op op(arguments, options...);
  arguments.refuse_unread();
  return op;
}

// Says where a kernel runs. cpu/context.h and cuda/context.h each define it for their module.
struct Context;
using Launcher = void (*)(Arguments&, const Context&);

bool register_kernel(const char* name, Launcher launcher);

// Runs the kernel of this name. If there is an argument `op`, as there is for the row ops, the
// kernel's full name is "<name> <op> <geometry>".
void run_kernel(const char* name, Arguments& arguments, const Context& context);

// Adds a launcher to the table when the module loads. `Id` only makes the variable's name unique.
#define HYPERBOLIC_REGISTER(Id, name, ...) \
  [[maybe_unused]] const bool k##Id##IsRegistered = register_kernel(name, __VA_ARGS__)

}  // namespace hyperbolic
