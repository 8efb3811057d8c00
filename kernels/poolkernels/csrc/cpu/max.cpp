// Max pooling on the CPU, for the element type POOL_ELEMENT.
#include "core/gather.h"
#include "cpu/plain.h"

using namespace pool;
using T = POOL_ELEMENT;
using I = int64_t;

void run_pool(const PoolCall& call, Host& host) {
  const Geometry& g = call.geometry;
  const T* source = static_cast<const T*>(call.source);
  T* result = static_cast<T*>(call.result);
  uint8_t* taps = static_cast<uint8_t*>(call.positions);
  I* indices = static_cast<I*>(call.positions);
  if (call.pass == Pass::MaxForward) {
    cpu::for_each_element(host, g, &Axis::output, [&](I element, I plane, I z, I y, I x, I channel) {
      Wide<T> best = lowest<T>();
      I best_index = -1, best_tap = 0;
      cpu::for_each_tap(g, z, y, x, [&](I index, I tap) {
        const Wide<T> value = widen(source[(plane * g.input_pixels() + index) * g.channels + channel]);
        if (best_index < 0 || takes_over(best, value)) best = value, best_index = index, best_tap = tap;
      });
      result[element] = narrow<T>(best);
      if (call.kind == Positions::Taps) taps[element] = uint8_t(best_tap);
      if (call.kind == Positions::Indices) indices[element] = best_index;
    });
  } else if (call.pass == Pass::MaxBackward) {
    cpu::for_each_element(host, g, &Axis::input, [&](I element, I plane, I z, I y, I x, I channel) {
      double sum = 0;
      cpu::for_each_window(g, z, y, x, [&](I pixel, I i, I j, I k) {
        const I at = (plane * g.output_pixels() + pixel) * g.channels + channel;
        const I index = call.kind == Positions::Indices ? indices[at] : g.index_of_tap(taps[at], i, j, k);
        if (index == g.index(z, y, x)) sum += widen(source[at]);
      });
      result[element] = narrow<T>(sum);
    });
  } else {
    cpu::for_each_element(host, g, &Axis::output, [&](I element, I, I, I, I, I) {
      result[element] = gather_at_winner(g, source, call.kind, call.positions, element);
    });
  }
}
