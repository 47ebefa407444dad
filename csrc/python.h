// Turns the keyword arguments of a call from Python into plain data, for both modules.
//
// The modules are not linked to torch. They ask each tensor for its address, dtype, sizes and
// strides through Python's C interface, which costs less than a loop in Python does.
#pragma once

#include <pybind11/pybind11.h>

#include <vector>

#include "arguments.h"

namespace hyperbolic {

namespace py = pybind11;

// Takes over a new reference from Python's C interface, where null means that it has raised.
inline py::object owned(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// Reads a tensor. `device` is that of the call's other tensors, or null for the first one.
inline Array read_tensor(const char* name, py::handle tensor, py::handle dtype_codes,
                         py::object& device) {
  const auto intern = PyUnicode_InternFromString;
  static PyObject *const kDevice = intern("device"), *const kDtype = intern("dtype"),
                         *const kShape = intern("shape"), *const kStride = intern("stride"),
                         *const kAddress = intern("data_ptr");
  const auto get = [&](PyObject* key) { return owned(PyObject_GetAttr(tensor.ptr(), key)); };
  const auto call = [&](PyObject* key) {
    return owned(PyObject_CallMethodNoArgs(tensor.ptr(), key));
  };
  if (!device) {
    device = get(kDevice);
  } else if (const py::object found = get(kDevice); !found.equal(device)) {
    throw py::value_error(py::str("a kernel got tensors on {} and on {}").format(device, found));
  }
  PyObject* const code = PyDict_GetItem(dtype_codes.ptr(), get(kDtype).ptr());
  require(code, name, "has the wrong dtype");
  const py::tuple sizes = get(kShape), strides = call(kStride);
  require(sizes.size() <= 3, name, "has more than three dimensions");
  Array array{true, PyLong_AsVoidPtr(call(kAddress).ptr()), Dtype(PyLong_AsLong(code))};
  for (size_t from = 0, to = 3 - sizes.size(); to < 3; ++from, ++to) {
    array.size[to] = sizes[from].cast<int64_t>();
    array.stride[to] = strides[from].cast<int64_t>();
  }
  return array;
}

// Runs a kernel without the GIL. The dictionary keeps the tensors and the strings alive meanwhile.
// `torch_types` holds the class of tensors, and a dictionary from each dtype to its `Dtype`.
inline void run_from_python(const char* kernel, const py::dict& keywords,
                            const py::tuple& torch_types, const Context& context) {
  const py::object tensor_class = torch_types[0], dtype_codes = torch_types[1];
  std::vector<Argument> list;
  list.reserve(keywords.size());
  py::object device;
  const auto utf8 = [](py::handle text) {
    if (const char* found = PyUnicode_AsUTF8(text.ptr())) return found;
    throw py::error_already_set();
  };
  for (const auto& [key, value] : keywords) {
    const char* const name = utf8(key);
    if (value.is_none())
      list.emplace_back(name);
    else if (PyUnicode_Check(value.ptr()))
      list.emplace_back(name, utf8(value));
    else if (PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(tensor_class.ptr())))
      list.emplace_back(name, read_tensor(name, value, dtype_codes, device));
    else
      list.emplace_back(name, PyFloat_AsDouble(owned(PyNumber_Float(value.ptr())).ptr()));
  }
  Arguments arguments(list.data(), list.size());
  py::gil_scoped_release no_gil;
  run_kernel(kernel, arguments, context);
}

}  // namespace hyperbolic
