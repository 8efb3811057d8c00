// Chooses how the general kernels bundle their work and slice their windows.
#pragma once

#include "core/reducers.h"
#include "cuda/plan.h"

namespace pool {

class GeneralPlan {
 public:
  explicit GeneralPlan(const PoolCall& call) : call_(call), geometry_(call.geometry) {
    if (is_small(geometry_)) return;
    rank_ = rank(geometry_);
    adaptive_ = is_adaptive(geometry_);
    if (geometry_.channels > 1) channels_ = channel_access(call, smaller<int64_t>(widest_access(call.type), 8));
    else run_ = window_run(call);

    // A backward thread has little else to do; a forward one already loads a whole window.
    const int64_t bytes = channels_ * run_ * call.type.bytes;
    int64_t planes = is_backward(call) ? 64 / bytes
                     : rank_ == 0      ? 1
                                       : smaller<int64_t>(32 / bytes, is_average(call) ? 8 : 4);
    const int64_t accesses = geometry_.planes * geometry_.input_pixels() * geometry_.channels / (channels_ * run_);
    while (planes > 1 && (planes * 8 > geometry_.planes || accesses / planes < kFullGpu)) planes /= 2;
    const int64_t most_values = is_backward(call) ? 2 * kMostValues / (channels_ * run_) : kMostValues / channels_;
    planes_ = smaller(tuned(tuning.planes, smaller<int64_t>(planes, 16)), smaller(most_values, geometry_.planes));
  }

  void launch(Host& host) const {
    const bool is_narrow = fits_narrow(geometry_) && elements(geometry_) < kMostNarrow;
    if (is_backward(call_)) is_narrow ? spread<int32_t>(host) : spread<int64_t>(host);
    else is_narrow ? reduce<int32_t>(host) : reduce<int64_t>(host);
  }

 private:
  static constexpr int64_t kFullGpu = 1 << 18;  // threads: about what a large GPU holds at once
  static constexpr int64_t kMostValues = 16;    // running results in one thread
  static constexpr int64_t kMostParts = 1024;

  static int64_t taps(const Axis& axis) { return smaller(axis.kernel, axis.input); }

  std::string bundle() const { return specialised("Bundle", rank_, adaptive_, planes_, channels_, run_); }

  Items items() const {
    const auto length = [&](const Axis& axis) { return is_backward(call_) ? axis.input : axis.output; };
    return {geometry_.planes / planes_ + geometry_.planes % planes_, length(geometry_.depth), length(geometry_.height),
            length(geometry_.width) / (is_backward(call_) ? run_ : 1), geometry_.channels / channels_};
  }

  template <class I>
  void spread(Host& host) const {
    const PoolParams<I> params = pool_params<I>(call_, items());
    start(host,
          {"cuda/spread.cu",
           specialised("Spread", call_.type.name, reduction_name(call_), call_.kind, index_name<I>, bundle()),
           ceil_div<int64_t>(params.grid.items, kBlock)},
          &params);
  }

  template <class I>
  void reduce(Host& host) const {
    ReduceParams<I> params{pool_params<I>(call_, items())};
    slice(params);
    const uint64_t steps = ceil_div<int64_t>(taps(geometry_.width) / run_, int64_t{1} << params.width_bits);
    const int64_t most_ahead =
        larger<int64_t>(smaller<int64_t>(64 / (channels_ * run_ * call_.type.bytes), 8) / planes_, 1);
    const int64_t ahead = is_small(geometry_) ? 1 : smaller<int64_t>(std::bit_ceil(steps), most_ahead);
    const auto launch = [&](bool from_parts) {
      start(host,
            {"cuda/reduce.cu",
             specialised("Reduce", call_.type.name, reduction_name(call_), index_name<I>, bundle(),
                         from_parts ? 1 : ahead, from_parts),
             ceil_div<int64_t>(params.grid.items, kBlock >> params.block_bits), kBlock, from_parts ? 1 : params.parts},
            &params);
    };
    if (params.parts == 1) return launch(false);
    params.partials =
        host.scratch(params.parts * items().count() * planes_ * channels_ * sizeof(Winner<double, int64_t>));
    launch(false);
    params.block_bits = std::countr_zero(unsigned(smaller(params.parts, kBlock)));
    launch(true);
  }

  template <class I>
  void slice(ReduceParams<I>& params) const {
    const int64_t across = taps(geometry_.width) / run_, down = taps(geometry_.height), deep = taps(geometry_.depth);
    const int64_t steps = across * down * deep, count = items().count();
    const bool is_planar = geometry_.channels == 1;
    // Channels-last warps keep 128 bytes of neighbouring channels together.
    const int64_t together = is_planar ? 1 : smaller<int64_t>(items().channels, 128 / (channels_ * call_.type.bytes));
    const int64_t most_in_block = kBlock / std::bit_ceil(uint64_t(smaller<int64_t>(together, kWarp)));

    int64_t slices = 1;
    // Lanes share a long contiguous row, to coalesce. Merging costs about as much as a step, so each keeps a few.
    while (is_planar && slices < kWarp && across >= slices * (rank_ == 0 ? 16 : 8)) slices *= 2;
    if (is_planar && across * run_ * call_.type.bytes >= 256) slices = larger<int64_t>(slices, 2 * call_.type.bytes);
    while (slices < most_in_block && steps >= slices * 8 && (count * slices < kFullGpu || steps > slices * 256))
      slices *= 2;
    slices = tuned(tuning.slices, slices);
    int64_t parts = 1;
    while (parts < kMostParts && steps >= slices * parts * 32 && count * slices * parts * 2 <= kFullGpu) parts *= 2;
    params.parts = int(tuned(tuning.parts, parts));
    params.block_bits = std::countr_zero(uint64_t(slices));

    // The width is cut first, while each slice keeps a step, and then whichever axis has the most left.
    for (int64_t left = slices * params.parts; left > 1; left /= 2) {
      const int64_t width = across >> params.width_bits, height = down >> params.height_bits,
                    depth = deep >> params.depth_bits;
      const bool cuts_width =
          (is_planar && width >= 2 && params.width_bits < 5) || width >= larger(height, depth) || rank_ <= 1;
      ++(cuts_width ? params.width_bits : height >= depth || rank_ == 2 ? params.height_bits : params.depth_bits);
    }
  }

  const PoolCall& call_;
  const Geometry& geometry_;
  bool adaptive_ = false;  // on every axis
  int64_t rank_ = 3, planes_ = 1, channels_ = 1, run_ = 1;
};

}  // namespace pool
