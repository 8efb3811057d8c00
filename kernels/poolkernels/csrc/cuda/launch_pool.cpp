// Picks the CUDA kernel for a pooling call.
#include "cuda/launch_general.h"
#include "cuda/launch_sliding.h"
#include "cuda/launch_staged.h"

void run_pool(const pool::PoolCall& call, pool::Host& host) {
  using namespace pool;
  if (call.pass == Pass::MaxGather) {
    const GatherParams params{call, call.geometry.planes * call.geometry.output_pixels() * call.geometry.channels};
    start(host, {"cuda/gather.cu", specialised("Gather", call.type.name), ceil_div<int64_t>(params.elements, kBlock)},
          &params);
  } else if (SlidingPlan sliding(call); sliding.choose()) {
    sliding.launch(host);
  } else if (!StagedPlan(call).launch(host)) {
    GeneralPlan(call).launch(host);
  }
}
