// Global pooling of small contiguous planes, such as 7 x 7, that no wide load divides.
// A block copies its planes to shared memory as one stretch, 16 bytes at a time, and a thread reduces each.
// Needs a tensor that starts and ends on 16 bytes, and blocks whose planes do so too.
#include "cuda/outcome.cuh"

namespace pool {

template <class T, Reduction R>
struct ShortRows {
  using Params = ShortRowsParams;
  static constexpr int threads = kShortRowsBlock, widest = kWidestAccess / sizeof(T);
  static constexpr int packs = kShortRowsStretch / kWidestAccess / threads;
  using Load = Pack<T, widest>;
  using Answer = Outcome<T, R>;

  static POOL_DEVICE void run(const Params& params) {
    alignas(kWidestAccess) __shared__ T stage[kShortRowsStretch / sizeof(T)];
    const int length = params.geometry.width.input, first = blockIdx.x * params.block_planes, thread = threadIdx.x;
    const int planes = smaller(params.grid.items - first, params.block_planes);
    const T* source = settled(static_cast<const T*>(params.source) + int64_t{first} * length + thread * widest);

    Load loads[packs] = {};
#pragma unroll
    for (int i = 0; i < packs; ++i) {
      if ((i * threads + thread) * widest < planes * length) loads[i] = Load::load(source + i * threads * widest);
    }
#pragma unroll
    for (int i = 0; i < packs; ++i) loads[i].store(stage + (i * threads + thread) * widest);
    __syncthreads();

    for (int plane = thread; plane < planes; plane += threads) {
      auto state = Answer::start(0);
      for (int x = 0; x < length; ++x) state = Answer::with_later(state, widen(stage[plane * length + x]), x);
      Answer::store(params, first + plane, state, params.divisor.fixed != 0 ? params.divisor.fixed : length);
    }
  }
};

}  // namespace pool
