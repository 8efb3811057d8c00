// Average pooling on the CPU, for the element type POOL_ELEMENT.
#include <type_traits>

#include "cpu/plain.h"

using namespace pool;
using T = POOL_ELEMENT;
using I = int64_t;
using Sum = std::conditional_t<is_floating<T>, double, T>;

void run_pool(const PoolCall& call, Host& host) {
  const Geometry& g = call.geometry;
  const T* source = static_cast<const T*>(call.source);
  T* result = static_cast<T*>(call.result);
  if (call.pass == Pass::AvgForward) {
    cpu::for_each_element(host, g, &Axis::output, [&](I element, I plane, I z, I y, I x, I channel) {
      Sum sum = 0;
      cpu::for_each_tap(g, z, y, x, [&](I index, I) {
        sum += widen(source[(plane * g.input_pixels() + index) * g.channels + channel]);
      });
      result[element] = average<T>(sum, call.divisor.of(g, z, y, x));
    });
  } else {
    cpu::for_each_element(host, g, &Axis::input, [&](I element, I plane, I z, I y, I x, I channel) {
      Sum sum = 0;
      cpu::for_each_window(g, z, y, x, [&](I pixel, I i, I j, I k) {
        sum += widen(source[(plane * g.output_pixels() + pixel) * g.channels + channel]) /
               Sum(call.divisor.of(g, i, j, k));
      });
      result[element] = narrow<T>(sum);
    });
  }
}
