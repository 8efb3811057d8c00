// maximum and minimum: broadcasting, type promotion and the result's layout, for CPU, CUDA, meta and out=.
#include <ATen/MemoryOverlap.h>
#include <ATen/native/TypeProperties.h>

#include <algorithm>

#include "ops/backend.h"
#include "ops/ops.h"

namespace pool {
namespace {

// 0 along a dimension that the operand is broadcast over.
c10::SymInt broadcast_stride(const Tensor& operand, Sizes shape, int64_t dim) {
  const int64_t own = dim - (int64_t(shape.size()) - operand.dim());
  return own < 0 || !surely_equal(operand.sym_size(own), shape[dim]) ? 0 : operand.sym_stride(own);
}

// Whether an operand is known to have this very shape, in row-major order. Most are, and skip the general rules.
bool is_flat(const Tensor& operand, Sizes shape) {
  const auto known_shape = c10::asIntArrayRefSlowOpt(shape);
  return known_shape && !operand.unsafeGetTensorImpl()->has_symbolic_sizes_strides() &&
         operand.sizes() == *known_shape && operand.is_contiguous();
}

bool are_flat(c10::ArrayRef<Tensor> operands, Sizes shape) {
  return std::ranges::all_of(operands, [&](const Tensor& operand) { return is_flat(operand, shape); });
}

// Operands {a, b} or {a, b, gradient}, checked, and the result that they ask for.
class Broadcast {
 public:
  Broadcast(bool minimum, std::initializer_list<Tensor> operands) : minimum_(minimum), operands_(operands) {
    const char* name = minimum ? "minimum" : "maximum";
    at::native::ResultTypeState promotion = {};
    for (const Tensor& operand : operands_) {
      check_supported(operand);
      TORCH_CHECK(!operand.is_complex(), name, " is not defined for complex tensors, which have no order");
      broadcast_with(operand.sym_sizes(), name);
      if (&operand < operands_.begin() + 2) promotion = at::native::update_result_type_state(operand, promotion);
      if (!operand.is_cpu()) device_ = operand.device();
    }
    dtype_ = at::native::result_type(promotion);
    TORCH_CHECK_NOT_IMPLEMENTED(element_type(dtype_), name, " is not implemented for ", dtype_);
    for (const Tensor& operand : operands_) {
      TORCH_CHECK(operand.device() == device_ || (operand.is_cpu() && operand.dim() == 0), name,
                  " needs its tensors on one device, got ", operand.device(), " and ", device_);
    }
  }

  Sizes shape() const { return shape_; }
  at::ScalarType dtype() const { return dtype_; }
  c10::Device device() const { return device_; }

  c10::SymDimVector strides() const { return dense_strides(shape_, stride_order(operands_, shape_)); }
  Tensor allocate() const { return pool::allocate(shape_, strides(), device_, dtype_); }

  // Either result may be undefined. Two results have the same strides.
  void run(const Tensor& first, const Tensor& second) {
    const Tensor& result = first.defined() ? first : second;
    if ((result.is_meta() && !is_planning()) || result.numel() == 0) return;
    ExtremumCall call{.type = *element_type(dtype_), .minimum = minimum_, .backward = operands_.size() == 3};
    for (size_t i = 0; i < operands_.size(); ++i) {
      operands_[i] = converted(operands_[i]);
      call.sources[i] = operands_[i].const_data_ptr();
    }
    call.results[0] = first.defined() ? first.mutable_data_ptr() : nullptr;
    call.results[1] = second.defined() ? second.mutable_data_ptr() : nullptr;
    if (result.numel() == 1 || (result.is_contiguous() && are_flat(operands_, shape_))) {
      call.sizes[call.dims++] = result.numel();
      call.result_strides[0] = 1;
      for (auto& strides : call.source_strides) strides[0] = 1;
    } else {
      for (const int64_t dim : stride_order(result, shape_)) {
        if (result.size(dim) > 1) add_dimension(call, result, dim);
      }
    }
    run_on(device_, call);
  }

 private:
  // Unlike at::infer_size in torch 2.11, this takes sizes that depend on data.
  void broadcast_with(Sizes sizes, const char* name) {
    if (sizes.size() > shape_.size()) shape_.insert(shape_.begin(), sizes.size() - shape_.size(), c10::SymInt(1));
    size_t dim = shape_.size() - sizes.size();
    for (const c10::SymInt& size : sizes) {
      if (surely_equal(shape_[dim], 1)) {
        shape_[dim] = size;
      } else if (!surely_equal(size, 1)) {
        TORCH_SYM_CHECK(size.sym_eq(shape_[dim]), name, ": shapes ", operands_[0].sym_sizes(), " and ", sizes,
                        " do not broadcast: their sizes at dimension ", dim, " must match, or one must be 1");
      }
      ++dim;
    }
  }

  Tensor converted(const Tensor& operand) const {
    if (operand.device() == device_) return operand.scalar_type() == dtype_ ? operand : operand.to(dtype_);
    // A fill, unlike a copy from the host, neither waits for the GPU nor breaks a CUDA graph.
    return pool::allocate({}, {}, device_, dtype_).fill_(operand.to(dtype_).item());
  }

  // Joins it to the last dimension if every tensor runs straight on.
  void add_dimension(ExtremumCall& call, const Tensor& result, int64_t dim) const {
    const int last = call.dims - 1;
    int64_t strides[3] = {};
    bool joins = last >= 0 && result.stride(dim) == call.result_strides[last] * call.sizes[last];
    for (size_t i = 0; i < operands_.size(); ++i) {
      strides[i] = broadcast_stride(operands_[i], shape_, dim).expect_int();
      joins = joins && strides[i] == call.source_strides[i][last] * call.sizes[last];
    }
    if (joins) {
      call.sizes[last] *= result.size(dim);
      return;
    }
    TORCH_CHECK(call.dims < kMostDims, "maximum and minimum take at most ", kMostDims, " strided dimensions");
    for (int i = 0; i < 3; ++i) call.source_strides[i][call.dims] = strides[i];
    call.result_strides[call.dims] = result.stride(dim);
    call.sizes[call.dims++] = result.size(dim);
  }

  bool minimum_;
  c10::SmallVector<Tensor, 3> operands_;
  c10::SymDimVector shape_;
  at::ScalarType dtype_;
  c10::Device device_ = at::kCPU;
};

}  // namespace

c10::DimVector stride_order(c10::ArrayRef<Tensor> operands, Sizes shape) {
  // Empty where no operand can tell the two apart.
  const auto is_faster = [&](int64_t dim, int64_t than) -> std::optional<bool> {
    for (const Tensor& operand : operands) {
      const auto own = broadcast_stride(operand, shape, dim), other = broadcast_stride(operand, shape, than);
      if (surely_equal(own, 0) || surely_equal(other, 0)) continue;
      if (!surely_equal(own, other)) return surely_less(own, other);
      if (surely_less(shape[dim], shape[than])) return true;
    }
    return std::nullopt;
  };
  const bool keeps_order = are_flat(operands, shape);
  c10::DimVector order;
  for (int64_t dim = shape.size() - 1; dim >= 0; --dim) {
    int64_t place = order.size();
    order.push_back(dim);
    if (keeps_order) continue;
    for (int64_t earlier = place - 1; earlier >= 0; --earlier) {
      const auto faster = is_faster(dim, order[earlier]);
      if (faster == false) break;
      if (faster == true) std::swap(order[earlier], order[std::exchange(place, earlier)]);
    }
  }
  return order;
}

Tensor extremum(const Tensor& a, const Tensor& b, bool minimum) {
  Broadcast broadcast(minimum, {a, b});
  Tensor result = broadcast.allocate();
  broadcast.run(result, {});
  return result;
}

void extremum_out(const Tensor& a, const Tensor& b, bool minimum, const Tensor& out) {
  Broadcast broadcast(minimum, {a, b});
  check_supported(out);
  TORCH_CHECK(out.device() == broadcast.device(), "out is on ", out.device(), ", but the result is on ",
              broadcast.device());
  TORCH_CHECK(out.scalar_type() == broadcast.dtype() && out.sym_sizes() == broadcast.shape(),
              "out must have the shape and dtype of the result");
  if (out.is_meta()) return;
  at::assert_no_internal_overlap(out);
  at::assert_no_partial_overlap(out, a);
  at::assert_no_partial_overlap(out, b);
  broadcast.run(out, {});
}

std::tuple<Tensor, Tensor> extremum_backward(const Tensor& gradient, const Tensor& a, const Tensor& b, bool minimum,
                                             bool for_a, bool for_b) {
  Broadcast broadcast(minimum, {a, b, gradient});
  TORCH_CHECK(at::isFloatingType(broadcast.dtype()) && (for_a || for_b), "there is no gradient to compute");
  const Tensor first = for_a ? broadcast.allocate() : Tensor(), second = for_b ? broadcast.allocate() : Tensor();
  broadcast.run(first, second);
  return {for_a ? first : second.new_empty({0}), for_b ? second : first.new_empty({0})};
}

}  // namespace pool
