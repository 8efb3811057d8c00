// Derivatives of the pooling ops. Once a max pool's winners are fixed every op is linear, and its backward
// is its transpose, so two pairs of ops give all orders and forward mode. No input is kept.
#include "ops/derivative.h"

namespace pool {
namespace {

// The two directions of one pooling.
struct Linear {
  Linear(Ints window, Sizes output_size, Sizes input_size, bool channels_last)
      : window(window), output_size(output_size), input_size(input_size), channels_last(channels_last) {}

  Linear(const Tensor& input, Ints window, Sizes output_size)
      : Linear(window, output_size, input.sym_sizes().slice(input.dim() - spatial_dims(window, output_size)),
               is_channels_last(input, spatial_dims(window, output_size))) {}

  Linear averaging(bool include_padding, std::optional<int64_t> divisor) && {
    this->include_padding = include_padding;
    this->divisor = divisor;
    return std::move(*this);
  }

  // A max pool has one tensor of positions, an average none.
  Tensor apply(bool to_output, const Tensor& source, const Tensors& positions) const {
    if (positions.empty()) {
      return to_output ? POOL_OP(avg_pool)(source, window, output_size, include_padding, divisor)
                       : POOL_OP(avg_pool_backward)(source, window, output_size, include_padding, divisor, input_size,
                                                    channels_last);
    }
    return to_output ? POOL_OP(max_pool_gather)(source, positions[0], window, output_size)
                     : POOL_OP(max_pool_backward)(source, positions[0], window, output_size, input_size, channels_last);
  }

  void differentiate(bool to_output, const Tensor& source, const Tensor& result, const Tensors& positions) const {
    if (compute_requires_grad(source)) {
      attach(positions.empty() ? "PoolkernelsAvgPoolBackward" : "PoolkernelsMaxPoolBackward", {source}, {result},
             positions, [self = *this, to_output](const Tensors& gradients, const Tensors& saved, const auto&) {
               return Tensors{self.apply(!to_output, gradients[0], saved)};
             });
    }
    if (tangent(source).defined()) set_tangent(result, apply(to_output, tangent(source), positions));
  }

  c10::DimVector window;
  c10::SymDimVector output_size, input_size;
  bool channels_last;
  bool include_padding = true;
  std::optional<int64_t> divisor;
};

bool is_tracked(const Tensor& tensor) { return compute_requires_grad(tensor) || tangent(tensor).defined(); }

Tensor tracked_max_pool(const Tensor& input, Ints window, Sizes output_size) {
  if (!is_tracked(input)) return below_autograd([&] { return POOL_OP(max_pool)(input, window, output_size); });
  // Asking whether an adaptive window of unknown size fits a byte would tie a traced graph to the answer.
  const auto spatial = input.sym_sizes().slice(std::max<int64_t>(input.dim() - output_size.size(), 0));
  const bool indices = std::ranges::any_of(spatial, &c10::SymInt::is_symbolic) ||
                       std::ranges::any_of(output_size, &c10::SymInt::is_symbolic);
  return std::get<0>(POOL_OP(max_pool_with_positions)(input, window, output_size, indices));
}

std::tuple<Tensor, Tensor> tracked_max_pool_with_positions(const Tensor& input, Ints window, Sizes output_size,
                                                           bool indices) {
  const auto [values, positions] =
      below_autograd([&] { return POOL_OP(max_pool_with_positions)(input, window, output_size, indices); });
  if (is_tracked(input)) Linear(input, window, output_size).differentiate(true, input, values, {positions});
  return {values, positions};
}

Tensor tracked_max_pool_gather(const Tensor& input, const Tensor& positions, Ints window, Sizes output_size) {
  Tensor result = below_autograd([&] { return POOL_OP(max_pool_gather)(input, positions, window, output_size); });
  if (is_tracked(input)) Linear(input, window, output_size).differentiate(true, input, result, {positions});
  return result;
}

Tensor tracked_max_pool_backward(const Tensor& gradient, const Tensor& positions, Ints window, Sizes output_size,
                                 Sizes input_size, bool channels_last) {
  const Linear linear(window, output_size, input_size, channels_last);
  Tensor result = below_autograd([&] { return linear.apply(false, gradient, {positions}); });
  linear.differentiate(false, gradient, result, {positions});
  return result;
}

Tensor tracked_avg_pool(const Tensor& input, Ints window, Sizes output_size, bool include_padding,
                        std::optional<int64_t> divisor) {
  Tensor result =
      below_autograd([&] { return POOL_OP(avg_pool)(input, window, output_size, include_padding, divisor); });
  if (is_tracked(input)) {
    Linear(input, window, output_size).averaging(include_padding, divisor).differentiate(true, input, result, {});
  }
  return result;
}

Tensor tracked_avg_pool_backward(const Tensor& gradient, Ints window, Sizes output_size, bool include_padding,
                                 std::optional<int64_t> divisor, Sizes input_size, bool channels_last) {
  const Linear linear = Linear(window, output_size, input_size, channels_last).averaging(include_padding, divisor);
  Tensor result = below_autograd([&] { return linear.apply(false, gradient, {}); });
  linear.differentiate(false, gradient, result, {});
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(poolkernels, Autograd, library) {
  library.impl("max_pool", &tracked_max_pool);
  library.impl("max_pool_with_positions", &tracked_max_pool_with_positions);
  library.impl("max_pool_gather", &tracked_max_pool_gather);
  library.impl("max_pool_backward", &tracked_max_pool_backward);
  library.impl("avg_pool", &tracked_avg_pool);
  library.impl("avg_pool_backward", &tracked_avg_pool_backward);
}

}  // namespace pool
