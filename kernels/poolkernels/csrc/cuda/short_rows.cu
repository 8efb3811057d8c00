// Global pooling of small contiguous planes, such as 7 x 7, that no wide load divides.
// A block copies its planes to shared memory as one stretch, 16 bytes at a time, and each thread reduces one.
// Needs a tensor that starts and ends on 16 bytes, and planes of at most `Packs` such loads.
#include "cuda/outcome.cuh"

namespace pool {

template <class T, Reduction R, int Packs>
struct ShortRows {
  using Params = PoolParams<int>;
  static constexpr int threads = kShortRowsBlock, widest = kWidestAccess / sizeof(T);
  using Load = Pack<T, widest>;
  using Answer = Outcome<T, R>;

  static POOL_DEVICE void run(const Params& params) {
    alignas(kWidestAccess) __shared__ T stage[threads * Packs * widest];
    const int length = params.geometry.width.input, first = blockIdx.x * threads, thread = threadIdx.x;
    const int planes = smaller(params.grid.items - first, threads);
    const T* source = settled(static_cast<const T*>(params.source) + int64_t{first} * length + thread * widest);

    Load loads[Packs] = {};
#pragma unroll
    for (int i = 0; i < Packs; ++i) {
      if ((i * threads + thread) * widest < planes * length) loads[i] = Load::load(source + i * threads * widest);
    }
#pragma unroll
    for (int i = 0; i < Packs; ++i) loads[i].store(stage + (i * threads + thread) * widest);
    __syncthreads();

    if (thread >= planes) return;
    auto state = Answer::start(0);
#pragma unroll
    for (int x = 0; x < Packs * widest; ++x) {
      if (x <= (Packs - 1) * widest || x < length)
        state = Answer::with_later(state, widen(stage[thread * length + x]), x);
    }
    Answer::store(params, first + thread, state, params.divisor.fixed != 0 ? params.divisor.fixed : length);
  }
};

}  // namespace pool
