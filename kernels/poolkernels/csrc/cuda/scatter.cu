// The gradient of max pooling over large contiguous windows whose edges would cut wide stores, such as uneven
// adaptive ones. A block owns a stretch of the result in shared memory, adds each window's gradient at its winner,
// and copies the stretch out 16 bytes at a time, wherever rows and planes begin. So geometry is worked out for each
// window, and not for each input. Windows that overlap take turns: no atomics, and the same order every time.
// Needs no dilation, windows that overlap their neighbours at most, and a result that starts on 16 bytes.
#include "cuda/bundle.cuh"

namespace pool {

template <class T, int Rank>
struct Scatter {
  using B = Bundle<Rank>;
  using Params = ScatterParams;
  static constexpr int threads = kBlock, stretch = kScatterStretch / sizeof(T), widest = kWidestAccess / sizeof(T);
  using Sum = Wide<T>;

  template <class Element>
  static POOL_DEVICE auto read(const void* tensor, int at) {
    return Pack<Element, 1>::load(static_cast<const Element*>(tensor) + at)[0];
  }

  // The windows that may reach an element, judged by the slowest axis alone.
  static POOL_DEVICE Windows<int> reaching(const Params& params, int element) {
    const FastGeometry<int> geometry = B::geometry(params.geometry);
    const FastAxis<int> axis = B::rank == 3 ? geometry.depth : B::rank == 2 ? geometry.height : geometry.width;
    int plane = element / params.slice_inputs;
    const Windows<int> windows = axis.covering(axis.input.take(plane));
    return {(plane * axis.output + smaller<int>(windows.begin, axis.output)) * params.slice_windows,
            (plane * axis.output + windows.end) * params.slice_windows};
  }

  static POOL_DEVICE int winner(const Params& params, const Place<int>& place, int window) {
    const FastGeometry<int> geometry = B::geometry(params.geometry);
    if (params.kind == Positions::Indices) return read<int64_t>(params.positions, window);
    const Place<int> tap = locate<B::rank, false>(params.taps, int(read<uint8_t>(params.positions, window)));
    return geometry.index(geometry.depth.start(place.z) + tap.z, geometry.height.start(place.y) + tap.y,
                          geometry.width.start(place.x) + tap.x);
  }

  // Every thread of the block must call this, for the barriers.
  static POOL_DEVICE void add_window(const Params& params, int window, bool is_spare, int first, Sum* sums) {
    const Place<int> place = locate<B::rank, false>(params.grid, window);
    const int turn = ((place.x & 1) | (place.y & 1) << 1 | (place.z & 1) << 2) & params.overlaps;
    const unsigned target =
        unsigned(place.plane * B::geometry(params.geometry).input_pixels() - first) + winner(params, place, window);
    const Sum gradient = read<T>(params.source, window);
#pragma unroll
    for (int now = 0; now < 1 << B::rank; ++now) {
      if (now & ~params.overlaps) continue;
      if (turn == now && !is_spare && target < stretch) sums[target] += gradient;
      __syncthreads();
    }
  }

  static POOL_DEVICE void run(const Params& params) {
    alignas(kWidestAccess) __shared__ Sum sums[stretch];
    constexpr int cleared = kWidestAccess / sizeof(Sum);
    const int thread = threadIdx.x, first = blockIdx.x * stretch, count = smaller(params.elements - first, stretch);
#pragma unroll
    for (int i = 0; i < stretch / cleared / threads; ++i) {
      Pack<Sum, cleared>::filled(0).store(sums + (i * threads + thread) * cleared);
    }
    __syncthreads();

    const int end = reaching(params, first + count - 1).end;
    for (int round = reaching(params, first).begin; round < end; round += threads) {
      add_window(params, smaller(round + thread, end - 1), round + thread >= end, first, sums);
    }

    T* result = settled(static_cast<T*>(params.result) + first);
#pragma unroll
    for (int i = 0; i < stretch / widest / threads; ++i) {
      const int at = (i * threads + thread) * widest;
      const auto own = bit_cast<typename Pack<Sum, widest>::Elements>(*reinterpret_cast<Pack<Sum, widest>*>(sums + at));
      if (at + widest <= count) Pack<T, widest>::of(own.at).store(result + at);
    }
    if (const int at = count / widest * widest + thread; at < count) Pack<T, 1>::of(sums + at).store(result + at);
  }
};

}  // namespace pool
