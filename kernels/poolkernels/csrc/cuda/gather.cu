// Reads a tensor at a max pool's winners, one thread for each output. Only higher derivatives come here.
#include "core/gather.h"
#include "cuda/kernel.cuh"

namespace pool {

template <class T>
struct Gather {
  using Params = PoolParams<int64_t>;
  static constexpr int threads = kBlock;

  static POOL_DEVICE void run(const Params& params) {
    const int64_t element = int64_t{blockIdx.x} * kBlock + threadIdx.x;
    if (element >= params.grid.items) return;
    static_cast<T*>(params.result)[element] =
        gather_at_winner(params.geometry, static_cast<const T*>(params.source), params.kind, params.positions, element);
  }
};

}  // namespace pool
