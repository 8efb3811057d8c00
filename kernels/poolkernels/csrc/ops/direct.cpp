// Python entry points that call the dispatcher with unboxed arguments, as torch's own functions do.
// Each stands in for the function of the same name in calls.py, which it gets as `general`, and hands
// over to it unless every argument is plain. So every complaint about an argument's type is made there.
#include <torch/csrc/autograd/python_variable.h>
// Python.h has to come first.
#include <ATen/PythonTorchFunctionTLS.h>

#include "core/call.h"
#include "ops/dispatch.h"

namespace pool {
namespace {

// Reads arguments from left to right, and notes whether they were all plain.
class Arguments {
 public:
  explicit Arguments(PyObject* const* next) : next_(next) {}

  bool plain = !at::impl::torch_function_mode_enabled();

  const Tensor& tensor() {
    static const Tensor none;
    PyObject* object = *next_++;
    plain &= THPVariable_CheckExact(object);
    return plain ? THPVariable_Unpack(object) : none;
  }

  bool flag() {
    plain &= PyBool_Check(*next_);
    return *next_++ == Py_True;
  }

  int64_t integer() { return integer(*next_++); }

  std::optional<int64_t> optional_integer() { return skip_none() ? std::nullopt : std::optional(integer()); }

  c10::SmallVector<int64_t, 13> window() {
    const int dims = integer();
    c10::SmallVector<int64_t, 13> window;
    PyObject* kernel_size = *next_++;
    append(window, kernel_size, dims);
    append(window, skip_none() ? kernel_size : *next_++, dims);
    append(window, *next_++, dims);
    append(window, *next_++, dims);
    window.push_back(flag());
    return window;
  }

  c10::SymDimVector output_size(const Tensor& input) {
    const int dims = integer();
    c10::SymDimVector sizes;
    append(sizes, *next_++, dims);
    plain = plain && input.dim() > dims;
    return sizes;
  }

 private:
  bool skip_none() { return *next_ == Py_None && ++next_; }

  int64_t integer(PyObject* object) {
    int overflow = 0;
    const int64_t value = PyLong_CheckExact(object) ? PyLong_AsLongLongAndOverflow(object, &overflow) : -1;
    plain &= value >= 0;
    return plain ? value : 0;
  }

  template <class Vector>
  void append(Vector& sizes, PyObject* size, int dims) {
    const bool per_axis = (PyTuple_Check(size) || PyList_Check(size)) && PySequence_Fast_GET_SIZE(size) == dims;
    for (int axis = 0; axis < dims; ++axis) {
      sizes.push_back(integer(per_axis ? PySequence_Fast_GET_ITEM(size, axis) : size));
    }
  }

  PyObject* const* next_;
};

PyObject* to_python(Tensor tensor) { return THPVariable_Wrap(std::move(tensor)); }

PyObject* to_python(std::tuple<Tensor, Tensor> pair) {
  return Py_BuildValue("NN", to_python(std::get<0>(std::move(pair))), to_python(std::get<1>(std::move(pair))));
}

template <class Call>
PyObject* without_gil(Call call) {
  return to_python([&] {
    const pybind11::gil_scoped_release release;
    return call();
  }());
}

// From here on, an empty result means that an argument was not plain.
using Result = std::optional<PyObject*>;

Result run_max(Arguments& arguments, const Tensor& input, Ints window, Sizes output_size) {
  const bool indices = arguments.flag();
  if (!arguments.plain) return {};
  if (indices) return without_gil([&] { return POOL_OP(max_pool_with_positions)(input, window, output_size, true); });
  return without_gil([&] { return POOL_OP(max_pool)(input, window, output_size); });
}

Result call_max_pool(Arguments arguments) {
  const Tensor& input = arguments.tensor();
  return run_max(arguments, input, arguments.window(), {});
}

Result call_adaptive_max_pool(Arguments arguments) {
  const Tensor& input = arguments.tensor();
  return run_max(arguments, input, {}, arguments.output_size(input));
}

Result call_avg_pool(Arguments arguments) {
  const Tensor& input = arguments.tensor();
  const auto window = arguments.window();
  const bool include_padding = arguments.flag();
  const auto divisor = arguments.optional_integer();
  if (!arguments.plain) return {};
  return without_gil([&] { return POOL_OP(avg_pool)(input, window, {}, include_padding, divisor); });
}

Result call_adaptive_avg_pool(Arguments arguments) {
  const Tensor& input = arguments.tensor();
  const auto output_size = arguments.output_size(input);
  if (!arguments.plain) return {};
  return without_gil([&] { return POOL_OP(avg_pool)(input, {}, output_size, true, std::nullopt); });
}

Result call_extremum(Arguments arguments) {
  const Tensor& a = arguments.tensor();
  const Tensor& b = arguments.tensor();
  const bool minimum = arguments.flag();
  if (!arguments.plain) return {};
  return without_gil([&] { return POOL_OP(extremum)(a, b, minimum); });
}

template <Result (*call)(Arguments), int arity>
PyObject* entry(PyObject* general, PyObject* const* arguments, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  const Result result = count == arity ? call(Arguments(arguments)) : Result();
  return result ? *result : PyObject_Vectorcall(general, arguments, count, nullptr);
  END_HANDLE_TH_ERRORS
}

PyMethodDef method(const char* name, PyObject* (*entry)(PyObject*, PyObject* const*, Py_ssize_t)) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(entry)), METH_FASTCALL, nullptr};
}

PyMethodDef methods[] = {
    method("max_pool", entry<call_max_pool, 8>),
    method("avg_pool", entry<call_avg_pool, 9>),
    method("adaptive_max_pool", entry<call_adaptive_max_pool, 4>),
    method("adaptive_avg_pool", entry<call_adaptive_avg_pool, 3>),
    method("extremum", entry<call_extremum, 3>),
};

}  // namespace
}  // namespace pool

POOL_EXPORT PyObject* stand_in_for(const char* name, PyObject* general) {
  for (PyMethodDef& method : pool::methods) {
    if (std::string_view(method.ml_name) == name) return PyCFunction_New(&method, general);
  }
  return Py_NewRef(general);
}
