// Runs a lambda over ranges of tasks on the host's threads.
#pragma once

#include "core/call.h"

namespace pool::cpu {

template <class Body>
void parallel_for(Host& host, int64_t count, int64_t grain, const Body& body) {
  host.parallel_for(
      count, grain, [](int64_t begin, int64_t end, const void* data) { (*static_cast<const Body*>(data))(begin, end); },
      &body);
}

}  // namespace pool::cpu
