// The ops as the dispatcher knows them. Each function serves CPU, CUDA and meta tensors.
//
// `window` holds the kernel sizes, strides, paddings and dilations of all axes, then ceil_mode.
// An adaptive op leaves it empty and gives `output_size`. `input_size` holds the spatial sizes alone.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace pool {

using at::Tensor;
using Ints = c10::IntArrayRef;
using Sizes = c10::SymIntArrayRef;

Tensor max_pool(const Tensor& input, Ints window, Sizes output_size);
// Without `indices`, the positions take one byte each where the window allows it.
std::tuple<Tensor, Tensor> max_pool_with_positions(const Tensor& input, Ints window, Sizes output_size, bool indices);
Tensor max_pool_backward(const Tensor& gradient, const Tensor& positions, Ints window, Sizes output_size,
                         Sizes input_size, bool channels_last);
Tensor max_pool_gather(const Tensor& input, const Tensor& positions, Ints window, Sizes output_size);
Tensor avg_pool(const Tensor& input, Ints window, Sizes output_size, bool include_padding,
                std::optional<int64_t> divisor);
Tensor avg_pool_backward(const Tensor& gradient, Ints window, Sizes output_size, bool include_padding,
                         std::optional<int64_t> divisor, Sizes input_size, bool channels_last);

Tensor extremum(const Tensor& a, const Tensor& b, bool minimum);
// `out` has the result's shape and dtype already.
void extremum_out(const Tensor& a, const Tensor& b, bool minimum, const Tensor& out);
// The gradients of a and b, in the broadcast shape and the promoted dtype. One that is not wanted is empty.
std::tuple<Tensor, Tensor> extremum_backward(const Tensor& gradient, const Tensor& a, const Tensor& b, bool minimum,
                                             bool for_a, bool for_b);

inline int spatial_dims(Ints window, Sizes output_size) {
  return window.empty() ? output_size.size() : window.size() / 4;
}

// False also where the answer depends on data that a traced graph will only see when it runs.
inline bool surely_equal(const c10::SymInt& a, const c10::SymInt& b) { return TORCH_GUARD_OR_FALSE(a.sym_eq(b)); }
inline bool surely_less(const c10::SymInt& a, const c10::SymInt& b) { return TORCH_GUARD_OR_FALSE(a.sym_lt(b)); }

inline void check_supported(const Tensor& tensor) {
  TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(),
                              "poolkernels takes dense tensors: not sparse, nested, quantized or MKL-DNN ones");
  TORCH_CHECK_NOT_IMPLEMENTED(tensor.is_cpu() || tensor.is_cuda() || tensor.is_meta(),
                              "poolkernels runs on the CPU and on CUDA, got a tensor on ", tensor.device());
}

bool is_channels_last(const Tensor& input, int dims);

// The dimensions of the operands' broadcast shape, fastest first. The first operand that can tell decides.
c10::DimVector stride_order(c10::ArrayRef<Tensor> operands, Sizes shape);

// Strides that store a shape without gaps, `order` giving its dimensions fastest first.
inline c10::SymDimVector dense_strides(Sizes shape, Ints order) {
  c10::SymDimVector strides(shape.size());
  c10::SymInt stride = 1;
  for (const int64_t dim : order) {
    strides[dim] = stride;
    stride *= shape[dim].max(1);
  }
  return strides;
}

Tensor allocate(Sizes shape, Sizes strides, c10::Device device, at::ScalarType dtype);

}  // namespace pool
