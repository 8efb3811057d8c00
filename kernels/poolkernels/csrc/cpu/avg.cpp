// Average pooling on the CPU, for the element type POOL_ELEMENT.

// GCC fuses a multiply with an add in some copies of a loop and not in others. Which copy a row meets depends on
// where the threads' shares end, so the bits of a gradient would depend on their number.
#ifndef __clang__
#pragma GCC optimize("fp-contract=off")
#endif

#include "cpu/choose.h"

void run_pool(const pool::PoolCall& call, pool::Host& host) {
  using namespace pool::cpu;
  if (call.pass == pool::Pass::AvgForward) reduce(Mean(call), host);
  else if constexpr (pool::is_floating<Element>) reduce(MeanGradient(call), host);
}
