// Average pooling on the CPU, for the element type POOL_ELEMENT.
#include "cpu/choose.h"

namespace pool::cpu {
namespace {

// So few terms are added sooner than the vector kernels make their tables.
bool is_tiny(const Geometry& g) {
  const double taps = double(g.depth.kernel) * double(g.height.kernel) * double(g.width.kernel);
  return double(g.planes * g.output_pixels() * g.channels) * (taps + 4) <= 400;
}

void average_plainly(const PoolCall& call) {
  const Geometry& g = call.geometry;
  const int64_t inputs = g.input_pixels() * g.channels, outputs = g.output_pixels() * g.channels;
  Element* result = static_cast<Element*>(call.result);
  for (int64_t z = 0; z < g.depth.output; ++z) {
    for (int64_t y = 0; y < g.height.output; ++y) {
      for (int64_t x = 0; x < g.width.output; ++x, result += g.channels) {
        const auto zs = g.depth.taps(z), ys = g.height.taps(y), xs = g.width.taps(x);
        const int64_t divisor = call.divisor.of(g, z, y, x);
        for (int64_t plane = 0; plane < g.planes; ++plane) {
          for (int64_t channel = 0; channel < g.channels; ++channel) {
            const Element* source = static_cast<const Element*>(call.source) + plane * inputs + channel;
            Wide<Element> sum = 0;
            for (int64_t i = zs.first; i < zs.first + zs.count; ++i) {
              for (int64_t j = ys.first; j < ys.first + ys.count; ++j) {
                POOL_SHORT_LOOP
                for (int64_t k = 0; k < xs.count; ++k)
                  sum += widen_one(source[g.index(i, j, xs.first + k) * g.channels]);
              }
            }
            result[plane * outputs + channel] = average<Element>(sum, divisor);
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace pool::cpu

void run_pool(const pool::PoolCall& call, pool::Host& host) {
  using namespace pool::cpu;
  if (call.pass == pool::Pass::AvgBackward) {
    if constexpr (pool::is_floating<Element>) reduce(MeanGradient(call), host);
  } else if (pool::is_floating<Element> && is_tiny(call.geometry)) {
    average_plainly(call);
  } else {
    reduce(Mean(call), host);
  }
}
