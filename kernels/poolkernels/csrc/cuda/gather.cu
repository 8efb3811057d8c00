// Reads a tensor at a max pool's winners, one thread for each output. Only higher derivatives come here.
#include "core/gather.h"
#include "cuda/kernel.cuh"

namespace pool {

template <class T>
struct Gather {
  using Params = GatherParams;
  static constexpr int threads = kBlock;

  static POOL_DEVICE void run(const Params& params) {
    const int64_t element = int64_t{blockIdx.x} * kBlock + threadIdx.x;
    if (element >= params.elements) return;
    const PoolCall& call = params.call;
    static_cast<T*>(call.result)[element] =
        gather_at_winner(call.geometry, static_cast<const T*>(call.source), call.kind, call.positions, element);
  }
};

}  // namespace pool
