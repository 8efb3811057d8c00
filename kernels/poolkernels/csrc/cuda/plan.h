// What the launch code of the sliding and the general pooling kernels shares.
#pragma once

#include <algorithm>

#include "cuda/launch.h"

namespace pool {

inline bool is_backward(const PoolCall& call) {
  return call.pass == Pass::MaxBackward || call.pass == Pass::AvgBackward;
}
inline bool is_average(const PoolCall& call) { return call.pass == Pass::AvgForward || call.pass == Pass::AvgBackward; }
inline const char* reduction_name(const PoolCall& call) {
  return is_average(call) ? "Reduction::Average" : "Reduction::Max";
}

// In the larger of the two tensors.
inline int64_t elements(const Geometry& geometry) {
  return geometry.planes * larger(geometry.input_pixels(), geometry.output_pixels()) * geometry.channels;
}

inline bool is_small(const Geometry& geometry) { return elements(geometry) < tuning.fewest_specialised; }

// The most neighbouring elements, up to `most`, that one access may move in the input or its gradient.
inline int64_t input_access(const PoolCall& call, int64_t most) {
  return aligned(is_backward(call) ? call.result : call.source, call.type.bytes, most);
}

// The same in the output or its gradient, and in the positions.
inline int64_t output_access(const PoolCall& call, int64_t most) {
  most = aligned(call.positions, call.kind == Positions::Indices ? 8 : 1, most);
  return aligned(is_backward(call) ? call.source : call.result, call.type.bytes, most);
}

inline int64_t channel_access(const PoolCall& call, int64_t most) {
  return dividing(call.geometry.channels, input_access(call, output_access(call, most)));
}

// The most neighbouring pixels of a contiguous row that one access may move, if no window's edge may cut it.
inline int64_t window_run(const PoolCall& call) {
  const Axis& width = call.geometry.width;
  if (width.adaptive || width.dilation > 1) return 1;
  return dividing(width.input | width.kernel | width.stride | width.padding,
                  input_access(call, widest_access(call.type)));
}

// The axes that matter. One global window has rank 0.
inline int64_t rank(const Geometry& geometry) {
  const auto is_absent = [](const Axis& axis) { return axis.input == 1 && axis.is_identity(); };
  return !is_absent(geometry.depth) ? 3 : !is_absent(geometry.height) ? 2 : !geometry.width.is_global();
}

// On every axis that matters.
inline bool is_adaptive(const Geometry& geometry) {
  const int64_t axes = rank(geometry);
  return geometry.width.adaptive && (axes < 2 || geometry.height.adaptive) && (axes < 3 || geometry.depth.adaptive);
}

// Whether every offset within a plane, and every step of the window arithmetic, fits 32 bits.
inline bool fits_narrow(const Geometry& geometry) {
  for (const Axis& axis : {geometry.depth, geometry.height, geometry.width}) {
    if (axis.adaptive && (axis.input + 1.0) * (axis.output + 1.0) >= kMostNarrow) return false;
    if (axis.input + 2.0 * axis.stride + 2.0 * axis.kernel * axis.dilation >= kMostNarrow) return false;
  }
  return !tuning.wide_indices && elements(geometry) / geometry.planes < kMostNarrow && geometry.planes < kMostNarrow;
}

// The variants that one kernel holds (see variants.cuh), the best first, and the one that this call runs.
template <class Variant>
struct Variants {
  std::vector<Variant> all;
  int32_t number = 0;

  void add(const Variant& variant) {
    if (std::ranges::find(all, variant) == all.end()) all.push_back(variant);
  }

  // The last variant must suit every call.
  void choose(const auto& suits) {
    number = std::find_if(all.begin(), all.end() - 1, suits) - all.begin();
    if (tuning.exact) keep_only_chosen();
  }

  void keep_only_chosen() { *this = {{chosen()}}; }
  const Variant& chosen() const { return all[number]; }

  std::vector<std::string> names() const {
    std::vector<std::string> names;
    for (const Variant& variant : all) names.push_back(variant.name());
    return names;
  }
};

// Work items along each axis.
struct Items {
  int64_t planes, depth, height, width, channels;

  int64_t count() const { return planes * depth * height * width * channels; }
};

template <class I>
Grid<I> grid_of(const Items& items) {
  return {Divider<I>(items.channels), Divider<I>(items.width), Divider<I>(items.height), Divider<I>(items.depth),
          I(items.count())};
}

template <class I>
PoolParams<I> pool_params(const PoolCall& call, const Items& items, int32_t variant = 0) {
  const auto cast = [](const Axis& axis) {
    return FastAxis<I>{I(axis.input),   I(axis.output),   I(axis.kernel), I(axis.stride),
                       I(axis.padding), I(axis.dilation), axis.adaptive};
  };
  const Geometry& geometry = call.geometry;
  return {call.source,
          call.result,
          call.positions,
          call.kind,
          {I(geometry.planes), cast(geometry.depth), cast(geometry.height), cast(geometry.width), I(geometry.channels)},
          call.divisor,
          grid_of<I>(items),
          variant};
}

}  // namespace pool
