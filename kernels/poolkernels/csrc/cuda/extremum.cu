// maximum and minimum, and both their gradients in one pass. A thread moves `Count` packs of `Width` elements.
// With a Width above 1, every operand must be dense or broadcast along dimension 0, and aligned.
#include "cuda/kernel.cuh"

namespace pool {

template <class T, bool Backward, class I, int Dims, int Width, int Count>
struct Extremum {
  using Params = ExtremumParams<I, Dims>;
  static constexpr int threads = kBlock;
  static constexpr int sources = Backward ? 3 : 2;
  using Packed = Pack<T, Width>;

  static POOL_DEVICE void run(const Params& params) {
    const I first = I(blockIdx.x) * (kBlock * Count) + threadIdx.x;
    Packed loads[Count][sources];
    I targets[Count];
#pragma unroll
    for (int n = 0; n < Count; ++n) {
      I rest = first + n * kBlock, offsets[sources] = {};
      if (rest >= params.packs) break;
      targets[n] = 0;
#pragma unroll
      for (int dim = 0; dim < Dims; ++dim) {
        const I at = (dim + 1 < Dims ? params.sizes[dim].take(rest) : rest) * (dim == 0 ? Width : 1);
        targets[n] += at * params.result_strides[dim];
#pragma unroll
        for (int s = 0; s < sources; ++s) offsets[s] += at * params.source_strides[s][dim];
      }
#pragma unroll
      for (int s = 0; s < sources; ++s) {
        const T* from = static_cast<const T*>(params.sources[s]) + offsets[s];
        const bool is_broadcast = Width > 1 && params.source_strides[s][0] == 0;
        // With out=, a source may be the result.
        loads[n][s] = is_broadcast ? Packed::filled(*from) : Packed::load_writable(from);
      }
    }

#pragma unroll
    for (int n = 0; n < Count; ++n) {
      if (first + n * kBlock >= params.packs) break;
#pragma unroll
      for (int side = 0; side < (Backward ? 2 : 1); ++side) {
        if (!params.results[side]) continue;
        Wide<T> values[Width];
#pragma unroll
        for (int i = 0; i < Width; ++i) {
          const Wide<T> own = loads[n][side][i], other = loads[n][1 - side][i];
          if constexpr (Backward) {
            values[i] = gradient_share(loads[n][2][i], params.minimum ? other : own, params.minimum ? own : other);
          } else {
            values[i] = params.minimum ? minimum(own, other) : maximum(own, other);
          }
        }
        Packed::of(values).store(static_cast<T*>(params.results[side]) + targets[n]);
      }
    }
  }
};

}  // namespace pool
