// The pooling ops: check, allocate, and run the backend unless the tensors are meta or empty.
#include <ATen/ops/mean.h>

#include "ops/backend.h"
#include "ops/pool_shape.h"

namespace pool {
namespace {

PoolShape forward_shape(Reduction reduction, const Tensor& input, Ints window, Sizes output_size) {
  check_supported(input);
  const bool channels_last = is_channels_last(input, spatial_dims(window, output_size));
  return {reduction, input.sym_sizes(), window, output_size, channels_last};
}

PoolShape backward_shape(Reduction reduction, const Tensor& gradient, Ints window, Sizes output_size, Sizes input_size,
                         bool channels_last) {
  check_supported(gradient);
  c10::SymDimVector input(gradient.sym_sizes().slice(0, std::max<int64_t>(gradient.dim() - input_size.size(), 0)));
  input.append(input_size.begin(), input_size.end());
  PoolShape shape(reduction, input, window, output_size, channels_last);
  TORCH_CHECK(gradient.sym_sizes() == shape.output(), shape.name(), ": the gradient has shape ", gradient.sym_sizes(),
              ", not ", shape.output());
  for (const auto& size : output_size) {
    TORCH_SYM_CHECK(size.sym_gt(0), shape.name(), ": an output_size of 0 has no gradient");
  }
  return shape;
}

ElementType checked_type(Pass pass, const PoolShape& shape, at::ScalarType dtype) {
  const auto type = element_type(dtype);
  const bool takes_integer =
      pass == Pass::MaxForward ? dtype != at::kBool : pass == Pass::AvgForward && dtype == at::kLong;
  TORCH_CHECK_NOT_IMPLEMENTED(type && (type->floating || (takes_integer && !shape.adaptive())), shape.name(),
                              " is not implemented for ", dtype);
  return *type;
}

void check_positions(const PoolShape& shape, const Tensor& source, const Tensor& positions) {
  const auto dtype = positions.scalar_type();
  TORCH_CHECK(positions.sym_sizes() == shape.output() && positions.device() == source.device() &&
                  (dtype == at::kLong || (dtype == at::kByte && shape.taps_fit_a_byte())),
              shape.name(), ": the positions do not belong to this pooling");
}

Divisor checked_divisor(const PoolShape& shape, bool include_padding, std::optional<int64_t> divisor) {
  TORCH_CHECK(divisor != 0, shape.name(), ": divisor_override must not be 0");
  return {divisor.value_or(0), include_padding};
}

void run_from(const Tensor& dense_source, PoolCall& call) {
  call.source = dense_source.const_data_ptr();
  run_on(dense_source.device(), call);
}

// Takes a strided batch a part at a time, so that the copies stay small and in the cache. Large items that are dense
// by themselves, as those of x[:, :8] are, need none.
void run_in_parts(const PoolShape& shape, const Tensor& source, PoolCall call, int64_t results, int64_t positions) {
  constexpr int64_t kPartElements = 1 << 20;
  const int64_t batch = source.size(0), item = source.numel() / batch, planes = call.geometry.planes / batch;
  const bool in_place = item >= kPartElements / 16 && shape.is_dense(source.narrow(0, 0, 1));
  const int64_t step = in_place ? 1 : std::max<int64_t>(kPartElements / item, 1);
  const int64_t position_bytes = call.kind == Positions::Indices ? 8 : call.kind == Positions::Taps;
  for (int64_t first = 0; first < batch; first += step) {
    const int64_t count = std::min(step, batch - first);
    call.geometry.planes = count * planes;
    run_from(shape.dense(source.narrow(0, first, count)), call);
    call.result = static_cast<char*>(call.result) + results / batch * count * call.type.bytes;
    call.positions = static_cast<char*>(call.positions) + positions / batch * count * position_bytes;
  }
}

// MaxForward fills `positions`, which must come from `shape.allocate`; the other passes read them.
Tensor run(Pass pass, const PoolShape& shape, const Tensor& source, const Tensor& positions, Divisor divisor = {}) {
  const ElementType type = checked_type(pass, shape, source.scalar_type());
  const bool is_backward = pass == Pass::MaxBackward || pass == Pass::AvgBackward;
  Tensor result = shape.allocate(is_backward ? shape.input() : shape.output(), source.device(), source.scalar_type());
  if ((source.is_meta() && !is_planning()) || result.numel() == 0) return result;

  PoolCall call{pass, type, shape.geometry(), shape.sizing(), divisor};
  call.result = result.mutable_data_ptr();
  const Tensor dense_positions = positions.defined() ? shape.dense(positions) : positions;
  if (positions.defined()) {
    call.kind = positions.scalar_type() == at::kByte ? Positions::Taps : Positions::Indices;
    call.positions = const_cast<void*>(dense_positions.const_data_ptr());
  }
  if (shape.is_dense(source)) {
    run_from(source, call);
  } else if (const auto stored = pass == Pass::AvgForward ? shape.global_geometry_in_place(source) : std::nullopt) {
    call.geometry = *stored;
    run_from(source, call);
  } else if (!source.is_cpu() || source.dim() == shape.dims() + 1) {
    run_from(shape.dense(source), call);
  } else if (pass == Pass::AvgForward && PoolShape::is_global(call.geometry) && divisor.fixed == 0 && type.floating) {
    // Any copy would cost more than torch's own sum, which reads all strides in place.
    const c10::DimVector axes{-1, -2, -3};
    at::mean_out(result, source, Ints(axes).slice(0, shape.dims()), /*keepdim=*/true);
  } else {
    run_in_parts(shape, source, call, result.numel(), positions.defined() ? positions.numel() : 0);
  }
  return result;
}

}  // namespace

// torch's rule for suggest_memory_format, extended to 1d and to batches whose size depends on data.
bool is_channels_last(const Tensor& input, int dims) {
  if (input.dim() != dims + 2) return false;
  const Sizes sizes = input.sym_sizes(), strides = input.sym_strides();
  c10::SymInt spanned = strides[1] * sizes[1];
  for (int dim = dims + 1; dim >= 2; --dim) {
    if (surely_less(strides[dim], spanned)) return false;
    spanned = strides[dim] * sizes[dim];
  }
  const bool can_tell = !surely_equal(strides[1], 0) && !surely_equal(spanned, strides[1]);
  return can_tell && !surely_less(strides[0], spanned);
}

Tensor max_pool(const Tensor& input, Ints window, Sizes output_size) {
  return run(Pass::MaxForward, forward_shape(Reduction::Max, input, window, output_size), input, {});
}

std::tuple<Tensor, Tensor> max_pool_with_positions(const Tensor& input, Ints window, Sizes output_size, bool indices) {
  const PoolShape shape = forward_shape(Reduction::Max, input, window, output_size);
  const auto dtype = !indices && shape.taps_fit_a_byte() ? at::kByte : at::kLong;
  const Tensor positions = shape.allocate(shape.output(), input.device(), dtype);
  return {run(Pass::MaxForward, shape, input, positions), positions};
}

Tensor max_pool_backward(const Tensor& gradient, const Tensor& positions, Ints window, Sizes output_size,
                         Sizes input_size, bool channels_last) {
  const PoolShape shape = backward_shape(Reduction::Max, gradient, window, output_size, input_size, channels_last);
  check_positions(shape, gradient, positions);
  return run(Pass::MaxBackward, shape, gradient, positions);
}

Tensor max_pool_gather(const Tensor& input, const Tensor& positions, Ints window, Sizes output_size) {
  const PoolShape shape = forward_shape(Reduction::Max, input, window, output_size);
  check_positions(shape, input, positions);
  return run(Pass::MaxGather, shape, input, positions);
}

Tensor avg_pool(const Tensor& input, Ints window, Sizes output_size, bool include_padding,
                std::optional<int64_t> divisor) {
  const PoolShape shape = forward_shape(Reduction::Average, input, window, output_size);
  return run(Pass::AvgForward, shape, input, {}, checked_divisor(shape, include_padding, divisor));
}

Tensor avg_pool_backward(const Tensor& gradient, Ints window, Sizes output_size, bool include_padding,
                         std::optional<int64_t> divisor, Sizes input_size, bool channels_last) {
  const PoolShape shape = backward_shape(Reduction::Average, gradient, window, output_size, input_size, channels_last);
  return run(Pass::AvgBackward, shape, gradient, {}, checked_divisor(shape, include_padding, divisor));
}

}  // namespace pool
