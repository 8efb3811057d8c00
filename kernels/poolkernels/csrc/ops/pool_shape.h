// The one argument check and the one shape rule of all pooling ops. Sizes may be symbolic.
#pragma once

#include "core/call.h"
#include "ops/ops.h"

namespace pool {

class PoolShape {
 public:
  PoolShape(Reduction reduction, Sizes input, Ints window, Sizes output_size, bool channels_last)
      : reduction_(reduction),
        window_(window),
        dims_(spatial_dims(window, output_size)),
        leading_(int(input.size()) - dims_),
        channels_last_(channels_last && leading_ == 2),
        input_(input),
        output_(input) {
    TORCH_CHECK(dims_ >= 1 && dims_ <= 3 && (adaptive() || int(window.size()) == 4 * dims_ + 1),
                "a pool has one, two or three axes");
    check_input();
    for (int axis = 0; axis < dims_; ++axis) {
      output_[leading_ + axis] = adaptive() ? checked_size(output_size[axis]) : window_count(axis);
    }
  }

  bool adaptive() const { return window_.empty(); }
  Sizing sizing() const { return adaptive() ? Sizing::Adaptive : ceil_mode() ? Sizing::Ceil : Sizing::Floor; }
  int dims() const { return dims_; }
  Sizes input() const { return input_; }
  Sizes output() const { return output_; }

  std::string name() const {
    return c10::str(adaptive() ? "adaptive_" : "", reduction_ == Reduction::Max ? "max" : "avg", "_pool", dims_, "d");
  }

  bool taps_fit_a_byte() const {
    c10::SymInt taps = 1;
    for (int axis = 0; axis < dims_; ++axis) {
      taps *= adaptive() ? adaptive_kernel(input_[leading_ + axis], output_[leading_ + axis].max(1))
                         : c10::SymInt(std::min(kernel(axis), kMostByteTaps + 1));
    }
    return taps <= kMostByteTaps;
  }

  Tensor allocate(Sizes sizes, c10::Device device, at::ScalarType dtype) const {
    return pool::allocate(sizes, strides(sizes), device, dtype);
  }

  // Whether a tensor lies as the kernels read it.
  bool is_dense(const Tensor& tensor) const {
    if (!channels_last_) return tensor.is_contiguous();
    const auto wanted = strides(tensor.sym_sizes());
    for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
      if (tensor.size(dim) > 1 && tensor.stride(dim) != wanted[dim]) return false;
    }
    return true;
  }

  Tensor dense(const Tensor& tensor) const {
    if (is_dense(tensor)) return tensor;
    return allocate(tensor.sym_sizes(), tensor.device(), tensor.scalar_type()).copy_(tensor);
  }

  // For tensors with data. Equal poolings get equal geometries, however they were spelled.
  Geometry geometry() const {
    Geometry geometry;
    for (int dim = 0; dim < leading_; ++dim) {
      (channels_last_ && dim == 1 ? geometry.channels : geometry.planes) *= input_[dim].expect_int();
    }
    Axis* axes[] = {&geometry.depth, &geometry.height, &geometry.width};
    for (int axis = 0; axis < dims_; ++axis) *axes[3 - dims_ + axis] = make_axis(axis);
    if (is_global(geometry)) {
      const int64_t pixels = geometry.input_pixels();
      geometry.depth = geometry.height = {};
      geometry.width = {.input = pixels, .kernel = pixels, .stride = pixels};
    }
    return geometry;
  }

  // A global average ignores the order of its pixels, and its results lie alike in both layouts. So it can read
  // any input without gaps whose batch comes first and whose channels come next or last. Empty for all else.
  std::optional<Geometry> global_geometry_in_place(const Tensor& input) const {
    if (!input.is_non_overlapping_and_dense()) return {};
    Geometry stored = geometry();
    const int64_t pixels = stored.input_pixels(), channels = input.size(leading_ - 1);
    const int64_t batch = leading_ == 2 ? input.size(0) : 1, channel_stride = input.stride(leading_ - 1);
    if (!is_global(stored) || (batch > 1 && input.stride(0) != channels * pixels)) return {};
    if (channels > 1 && channel_stride != pixels && channel_stride != 1) return {};
    stored.channels = channel_stride == pixels ? 1 : channels;
    stored.planes = batch * channels / stored.channels;
    return stored;
  }

  static bool is_global(const Geometry& geometry) {
    return geometry.depth.is_global() && geometry.height.is_global() && geometry.width.is_global();
  }

 private:
  int64_t kernel(int axis) const { return window_[axis]; }
  int64_t stride(int axis) const { return window_[dims_ + axis]; }
  int64_t padding(int axis) const { return window_[2 * dims_ + axis]; }
  int64_t dilation(int axis) const { return window_[3 * dims_ + axis]; }
  bool ceil_mode() const { return window_.back(); }

  // No adaptive window is longer than this.
  static c10::SymInt adaptive_kernel(const c10::SymInt& input, const c10::SymInt& output) {
    return (input / output + (input % output).min(2)).min(input);
  }

  void check_input() const {
    const auto wrong_rank = [&] {
      return c10::str(name(), " needs a ", dims_ + 1, "D or ", dims_ + 2, "D input, got shape ", input());
    };
    TORCH_CHECK_INDEX(leading_ >= 1 || name() != "avg_pool2d", wrong_rank());
    TORCH_CHECK(leading_ == 1 || leading_ == 2, wrong_rank());
    const bool channels_may_be_empty = adaptive() && (reduction_ == Reduction::Average || leading_ == 1);
    for (size_t dim = channels_may_be_empty ? leading_ : leading_ - 1; dim < input_.size(); ++dim) {
      TORCH_SYM_CHECK(input_[dim].sym_gt(0), name(), ": dimension ", dim, " of shape ", input(), " is empty");
    }
  }

  c10::SymInt checked_size(const c10::SymInt& size) const {
    TORCH_SYM_CHECK(size.sym_ge(0), name(), ": output_size must not be negative, got ", size);
    return size;
  }

  c10::SymInt window_count(int axis) const {
    const int64_t k = kernel(axis), s = stride(axis), p = padding(axis), d = dilation(axis);
    // torch keeps these in 32 bits, except for the steps of max_pool1d.
    const int64_t most_step = dims_ == 1 && reduction_ == Reduction::Max ? INT64_MAX / 4 : INT32_MAX;
    TORCH_CHECK(k >= 1 && k <= INT32_MAX, name(), ": kernel_size must be from 1 to ", INT32_MAX, ", got ", k);
    TORCH_CHECK(s >= 1 && s <= most_step, name(), ": stride must be from 1 to ", most_step, ", got ", s);
    const int64_t most_dilation = std::min(most_step, INT64_MAX / 2 / k);
    TORCH_CHECK(d >= 1 && d <= most_dilation, name(), ": dilation must be from 1 to ", most_dilation, ", got ", d);
    TORCH_CHECK(p >= 0 && p <= k / 2, name(), ": padding must be from 0 to half the kernel size ", k, ", got ", p);

    const c10::SymInt& length = input_[leading_ + axis];
    if (dims_ == 3 && reduction_ == Reduction::Average) {
      TORCH_SYM_CHECK(length.sym_ge(k), name(), ": shape ", input(), " is smaller than the kernel size ", k);
    }
    const c10::SymInt room = length + slack(k, s, p, d, ceil_mode());
    TORCH_SYM_CHECK(room.sym_ge(0), name(), ": no window fits dimension ", leading_ + axis, " of shape ", input(),
                    " with kernel_size ", k, ", padding ", p, " and dilation ", d);
    return room / s + 1;
  }

  Axis make_axis(int axis) const {
    Axis made{.input = input_[leading_ + axis].expect_int(), .output = output_[leading_ + axis].expect_int()};
    if (adaptive()) {
      made.kernel = adaptive_kernel(made.input, made.output).expect_int();
      made.adaptive = made.input % made.output != 0;
      made.stride = made.adaptive ? 1 : made.kernel;
    } else {
      made.kernel = kernel(axis);
      made.stride = made.output == 1 ? made.kernel : stride(axis);
      made.padding = padding(axis);
      made.dilation = made.kernel == 1 ? 1 : dilation(axis);
    }
    return made;
  }

  c10::SymDimVector strides(Sizes sizes) const {
    c10::DimVector order;
    if (channels_last_) order.push_back(1);
    for (int dim = sizes.size() - 1; dim >= 0; --dim) {
      if (!channels_last_ || dim != 1) order.push_back(dim);
    }
    return dense_strides(sizes, order);
  }

  Reduction reduction_;
  Ints window_;
  int dims_, leading_;
  bool channels_last_;
  c10::SymDimVector input_, output_;
};

}  // namespace pool
