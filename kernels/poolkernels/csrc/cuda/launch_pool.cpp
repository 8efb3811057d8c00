// Picks the CUDA kernel for a pooling call.
#include "cuda/launch_general.h"
#include "cuda/launch_sliding.h"

void run_pool(const pool::PoolCall& call, pool::Host& host) {
  using namespace pool;
  if (call.pass == Pass::MaxGather) {
    const Geometry& geometry = call.geometry;
    const Items items{geometry.planes, geometry.depth.output, geometry.height.output, geometry.width.output, geometry.channels};
    const auto params = pool_params<int64_t>(call, items);
    start(host, {"cuda/gather.cu", specialised("Gather", call.type.name), ceil_div<int64_t>(items.count(), kBlock)}, &params);
  } else if (SlidingPlan sliding(call); sliding.choose()) {
    sliding.launch(host);
  } else {
    GeneralPlan(call).launch(host);
  }
}
