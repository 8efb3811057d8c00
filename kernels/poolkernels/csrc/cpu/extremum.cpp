// maximum and minimum on the CPU, for the element type POOL_ELEMENT.
#include "core/reducers.h"
#include "cpu/parallel.h"

using namespace pool;
using T = POOL_ELEMENT;

void run_extremum(const ExtremumCall& call, Host& host) {
  int64_t count = 1;
  for (int dim = 0; dim < call.dims; ++dim) count *= call.sizes[dim];
  cpu::parallel_for(host, count, 4096, [&](int64_t begin, int64_t end) {
    for (int64_t element = begin; element < end; ++element) {
      const auto offset = [&](const int64_t* strides) {
        int64_t sum = 0, rest = element;
        for (int dim = 0; dim < call.dims; rest /= call.sizes[dim++]) sum += rest % call.sizes[dim] * strides[dim];
        return sum;
      };
      const auto read = [&](int i) {
        return widen(static_cast<const T*>(call.sources[i])[offset(call.source_strides[i])]);
      };
      const auto write = [&](int i, Wide<T> value) {
        if (call.results[i]) static_cast<T*>(call.results[i])[offset(call.result_strides)] = narrow<T>(value);
      };
      const Wide<T> a = read(0), b = read(1);
      if (call.backward) {
        write(call.minimum, gradient_share(read(2), a, b));
        write(!call.minimum, gradient_share(read(2), b, a));
      } else {
        write(0, call.minimum ? minimum(a, b) : maximum(a, b));
      }
    }
  });
}
