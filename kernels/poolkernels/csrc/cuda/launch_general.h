// Chooses how the general kernels bundle their work and slice their windows.
#pragma once

#include "core/reducers.h"
#include "cuda/plan.h"

namespace pool {

// The arguments of a `Bundle`.
struct BundleChoice {
  int64_t rank = 3;
  bool adaptive = false;
  int64_t planes = 1, channels = 1, run = 1, ahead = 1;

  bool operator==(const BundleChoice&) const = default;
  std::string name() const { return specialised("Bundle", rank, adaptive, planes, channels, run, ahead); }
};

class GeneralPlan {
 public:
  explicit GeneralPlan(const PoolCall& call) : call_(call), geometry_(call.geometry) {
    if (is_small(geometry_)) bundles_.add({});
    else list_bundles();
    bundles_.choose([&](const BundleChoice& bundle) { return suits(bundle); });
    bundle_ = bundles_.chosen();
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

  // The list depends on the layer alone, and not on the size of its input.
  void list_bundles() {
    const bool is_planar = geometry_.channels == 1,
               may_be_uneven = call_.sizing == Sizing::Adaptive && rank(geometry_) > 0;
    const int64_t widest = widest_access(call_.type);
    const int64_t channels = is_planar ? 1 : channel_access(call_, smaller<int64_t>(widest, 8));
    const Axis& width = geometry_.width;
    const bool has_own_edges = call_.sizing != Sizing::Adaptive && rank(geometry_) > 0;
    const int64_t longest = !is_planar || width.dilation > 1 ? 1
                            : has_own_edges ? dividing(width.kernel | width.stride | width.padding, widest)
                                            : widest;
    for (const int64_t run : {longest, smaller(longest, ceil_div<int64_t>(widest, 2)), int64_t{1}}) {
      // A backward thread has little else to do; a forward one already loads a whole window.
      const int64_t bytes = channels * run * call_.type.bytes;
      const int64_t planes = is_backward(call_)     ? smaller<int64_t>(64 / bytes, 16)
                             : rank(geometry_) == 0 ? 1
                                                    : smaller<int64_t>(32 / bytes, is_average(call_) ? 8 : 4);
      if (run == 1 && may_be_uneven) add_bundle(true, planes, channels, run);
      add_bundle(false, planes, channels, run);
    }
    add_bundle(false, 1, channels, longest);
    add_bundle(false, 1, channels, 1);
  }

  void add_bundle(bool adaptive, int64_t planes, int64_t channels, int64_t run) {
    const int64_t most_values = is_backward(call_) ? 2 * kMostValues / (channels * run) : kMostValues / channels;
    if (planes > 1) planes = smaller(tuned(tuning.planes, planes), most_values);
    const int64_t in_flight = is_backward(call_) ? 1 : smaller<int64_t>(64 / (channels * run * call_.type.bytes), 8);
    bundles_.add({rank(geometry_), adaptive, planes, channels, run, larger<int64_t>(in_flight / planes, 1)});
  }

  bool suits(const BundleChoice& bundle) const {
    if (bundle.run > window_run(call_) || (bundle.adaptive && !is_adaptive(geometry_))) return false;
    if (bundle.planes == 1 || tuning.planes) return bundle.planes <= geometry_.planes;
    // Each plane that is left over costs a whole bundle, and the GPU must still get enough threads.
    const int64_t inputs = geometry_.planes * geometry_.input_pixels() * geometry_.channels;
    return (geometry_.planes % bundle.planes == 0 || geometry_.planes >= 8 * bundle.planes) &&
           inputs / (bundle.planes * bundle.channels * bundle.run) >= kFullGpu / 4;
  }

  Items items() const {
    const auto length = [&](const Axis& axis) { return is_backward(call_) ? axis.input : axis.output; };
    return {geometry_.planes / bundle_.planes + geometry_.planes % bundle_.planes, length(geometry_.depth),
            length(geometry_.height), length(geometry_.width) / (is_backward(call_) ? bundle_.run : 1),
            geometry_.channels / bundle_.channels};
  }

  template <class I>
  void spread(Host& host) const {
    const PoolParams<I> params = pool_params<I>(call_, items(), bundles_.number);
    start(host,
          {"cuda/spread.cu",
           specialised("Spread", call_.type.name, reduction_name(call_), index_name<I>, bundles_.names()),
           ceil_div<int64_t>(params.grid.items, kBlock)},
          &params);
  }

  template <class I>
  void reduce(Host& host) const {
    ReduceParams<I> params{pool_params<I>(call_, items(), bundles_.number)};
    slice(params);
    const auto launch = [&] {
      start(host,
            {"cuda/reduce.cu",
             specialised("Reduce", call_.type.name, reduction_name(call_), index_name<I>, bundles_.names()),
             ceil_div<int64_t>(params.grid.items, kBlock >> params.block_bits), kBlock,
             params.from_parts ? 1 : params.parts},
            &params);
    };
    if (params.parts == 1) return launch();
    params.partials = host.scratch(params.parts * items().count() * bundle_.planes * bundle_.channels *
                                   sizeof(Winner<double, int64_t>));
    launch();
    params.from_parts = true;
    params.block_bits = std::countr_zero(unsigned(smaller(params.parts, kBlock)));
    launch();
  }

  template <class I>
  void slice(ReduceParams<I>& params) const {
    const int64_t across = taps(geometry_.width) / bundle_.run, down = taps(geometry_.height),
                  deep = taps(geometry_.depth);
    const int64_t steps = across * down * deep, count = items().count();
    const bool is_planar = geometry_.channels == 1;
    // Channels-last warps keep 128 bytes of neighbouring channels together.
    const int64_t together =
        is_planar ? 1 : smaller<int64_t>(items().channels, 128 / (bundle_.channels * call_.type.bytes));
    const int64_t most_in_block = kBlock / std::bit_ceil(uint64_t(smaller<int64_t>(together, kWarp)));

    int64_t slices = 1;
    // Lanes share a long contiguous row, to coalesce. Merging costs about as much as a step, so each keeps a few.
    while (is_planar && slices < kWarp && across >= slices * (bundle_.rank == 0 ? 16 : 8)) slices *= 2;
    if (is_planar && across * bundle_.run * call_.type.bytes >= 256)
      slices = larger<int64_t>(slices, 2 * call_.type.bytes);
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
          (is_planar && width >= 2 && params.width_bits < 5) || width >= larger(height, depth) || bundle_.rank <= 1;
      ++(cuts_width                             ? params.width_bits
         : height >= depth || bundle_.rank == 2 ? params.height_bits
                                                : params.depth_bits);
    }
  }

  const PoolCall& call_;
  const Geometry& geometry_;
  Variants<BundleChoice> bundles_;
  BundleChoice bundle_;
};

}  // namespace pool
