// Average pooling on the CPU, for the element type POOL_ELEMENT.
#include "cpu/choose.h"

void run_pool(const pool::PoolCall& call, pool::Host& host) {
  using namespace pool::cpu;
  if (call.pass == pool::Pass::AvgForward) reduce(Mean(call), host);
  else if constexpr (pool::is_floating<Element>) reduce(MeanGradient(call), host);
}
