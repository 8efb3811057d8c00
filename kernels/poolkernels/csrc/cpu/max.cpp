// Max pooling on the CPU, for the element type POOL_ELEMENT.
#include "core/gather.h"
#include "cpu/choose.h"
#include "cpu/scatter.h"

namespace pool::cpu {
namespace {

// With dilation, a window at the edge can step over the whole input.
bool may_have_empty_windows(const Geometry& g) {
  for (const Axis& axis : {g.depth, g.height, g.width})
    if (axis.padding > 0 && axis.dilation > axis.input) return true;
  return false;
}

// One element at a time, for what the vector kernels leave out: empty windows, and positions too large for a lane.
void max_plainly(const PoolCall& call, Host& host) {
  const Geometry& g = call.geometry;
  parallel_for(host, g.planes * g.output_pixels(), g.channels * 16, [&](int64_t pixel, int64_t end) {
    for (; pixel < end; ++pixel) {
      const int64_t row = pixel / g.width.output, slice = row / g.height.output;
      const auto zs = g.depth.taps(slice % g.depth.output), ys = g.height.taps(row % g.height.output);
      const auto xs = g.width.taps(pixel % g.width.output);
      const auto* plane =
          static_cast<const Element*>(call.source) + slice / g.depth.output * g.input_pixels() * g.channels;
      for (int64_t channel = 0; channel < g.channels; ++channel) {
        Wide<Element> best = lowest<Element>();
        int64_t best_index = -1, best_tap = 0;
        for (int64_t i = 0; i < zs.count; ++i) {
          for (int64_t j = 0; j < ys.count; ++j) {
            for (int64_t k = 0; k < xs.count; ++k) {
              const int64_t index = g.index(zs.first + i * g.depth.dilation, ys.first + j * g.height.dilation,
                                            xs.first + k * g.width.dilation);
              const auto value = widen_one(plane[index * g.channels + channel]);
              if (best_index >= 0 && !takes_over(best, value)) continue;
              best = value, best_index = index;
              if (call.kind == Positions::Taps) best_tap = g.tap(zs.skipped + i, ys.skipped + j, xs.skipped + k);
            }
          }
        }
        const int64_t at = pixel * g.channels + channel;
        static_cast<Element*>(call.result)[at] = narrow<Element>(best);
        if (call.kind == Positions::Taps) static_cast<uint8_t*>(call.positions)[at] = uint8_t(best_tap);
        if (call.kind == Positions::Indices) static_cast<int64_t*>(call.positions)[at] = best_index;
      }
    }
  });
}

template <class T>
void forward(const PoolCall& call, Host& host) {
  if (may_have_empty_windows(call.geometry) || !ArgMax::fits(call)) return max_plainly(call, host);
  // Integers are seldom pooled, and do without kernels of their own for the values alone: that halves their build.
  if constexpr (is_floating<T>) {
    if (call.kind == Positions::None && reduce(Max(call), host)) return;
  }
  reduce(ArgMax(call), host);
}

// Gathering pays for each tap of a vector of windows, and scattering for each lane. The figures are cycles, measured.
bool gathering_wins(const Geometry& g, double pixel_cycles) {
  const double outputs = double(g.output_pixels()) / double(g.input_pixels()), vectors = ceil_div(g.channels, kLanes);
  return g.channels > 1 &&
         pixel_cycles + outputs * g.window_taps() * (1 + 2 * vectors) < 1.5 * vectors + 4.5 * outputs * g.channels;
}

template <class T>
void backward(const PoolCall& call, Host& host) {
  if constexpr (is_floating<T>) {
    const MaxGradient op(call);
    const Geometry& g = call.geometry;
    const bool dilated = g.depth.dilation > 1 || g.height.dilation > 1 || g.width.dilation > 1;
    const int64_t windows = dilated ? g.window_taps() : op.most_lines() * op.most_taps(kWidth);  // over one input
    const bool gathers = call.kind == Positions::Taps && !dilated, small = gathers && suits_small_planes(op);
    if (windows > kTermsPerBlock) Scatter<double>(call).run(host);
    else if (small && gathering_wins(g, 2)) pool_small_planes(op, host);
    else if (gathers && gathering_wins(g, 10 + 150.0 / g.width.input)) pool_directly(op, host);
    else if (windows == 1) Scatter<T, true>(call).run(host);
    else Scatter<Wide<T>>(call).run(host);
  }
}

void gather(const PoolCall& call, Host& host) {
  const Geometry& g = call.geometry;
  parallel_for(host, g.planes * g.output_pixels() * g.channels, 16, [&](int64_t at, int64_t end) {
    for (; at < end; ++at) {
      static_cast<Element*>(call.result)[at] =
          gather_at_winner(g, static_cast<const Element*>(call.source), call.kind, call.positions, at);
    }
  });
}

}  // namespace
}  // namespace pool::cpu

void run_pool(const pool::PoolCall& call, pool::Host& host) {
  using namespace pool::cpu;
  if (call.pass == pool::Pass::MaxForward) forward<Element>(call, host);
  else if (call.pass == pool::Pass::MaxBackward) backward<Element>(call, host);
  else gather(call, host);
}
