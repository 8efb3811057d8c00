// The gradient of max and average pooling over a window that is known at compile time, in either layout.
// Each thread owns a tile of inputs, a whole number of strides long, so which tap of which window meets which
// input is fixed. It loads those windows' gradients once and adds them up in registers: no zero-fill, no atomics,
// and the same order every time.
// Suits small windows on large tensors. Needs fixed windows; spread.cu takes everything else.
#include "cuda/tile.cuh"

namespace pool {

template <class T, Reduction R, Positions Kind, bool UniformDivisor, class D, class H, class W, class A, int Threads>
struct SlidingBackward {
  using Params = SlidingParams;
  static constexpr int threads = Threads;
  using Value = Wide<T>;

  template <class S>
  static constexpr int inputs = S::windows * S::stride;
  // The windows that reach into a tile, counted from the one that starts at its origin.
  template <class S>
  static constexpr int first = -floor_div(S::reach - S::padding, S::stride);
  template <class S>
  static constexpr int last = (inputs<S> - 1 + S::padding) / S::stride;

  // Which tap of a window an input of the tile is, or -1.
  template <class S>
  static POOL_DEVICE int tap_at(int window, int input) {
    const int distance = input + S::padding - window * S::stride;
    return distance >= 0 && distance <= S::reach && distance % S::dilation == 0 ? distance / S::dilation : -1;
  }

  static POOL_DEVICE void run(const Params& params) {
    const Tile<D, H, W, A, Threads> tile(params);
    const Frame input = tile.input(), output = tile.output();
    const RowWriter<T, A, inputs<W>, Threads> writer(params.result, input, tile.is_spare);
    constexpr int row_size = inputs<W> * A::channels;
    // Stores between the loads hold the later loads back, so they wait unless the tile would spill.
    constexpr bool stores_early = inputs<D> * inputs<H> * row_size * sizeof(Value) > 256;

    Value sums[inputs<D>][inputs<H>][row_size] = {};
#pragma unroll
    for (int oz = first<D>; oz <= last<D>; ++oz) {
#pragma unroll
      for (int oy = first<H>; oy <= last<H>; ++oy) {
        constexpr int count = last<W> - first<W> + 1;
        const Row<T, A, first<W>, count> gradients(params.source, output, oz, oy, T{});
        using Position = PositionType<Kind>;
        const Row<Position, A, first<W>, Kind == Positions::None ? 1 : count> winners(
            params.positions, Kind == Positions::None ? output.emptied() : output, oz, oy, 0);
#pragma unroll
        for (int z = 0; z < inputs<D>; ++z) {
#pragma unroll
          for (int y = 0; y < inputs<H>; ++y) {
            const int tap_z = tap_at<D>(oz, z), tap_y = tap_at<H>(oy, y);
            if (tap_z >= 0 && tap_y >= 0) {
#pragma unroll
              for (int i = 0; i < row_size; ++i) {
                const int x = i / A::channels, c = i % A::channels;
#pragma unroll
                for (int tap_x = W::kernel - 1; tap_x >= 0; --tap_x) {
                  const int window_start = x + W::padding - tap_x * W::dilation, ox = window_start / W::stride;
                  if (window_start % W::stride != 0) continue;
                  if constexpr (R == Reduction::Average) {
                    sums[z][y][i] += gradients.at(ox, c) * tile.template scale<Value, UniformDivisor>(params, oz, oy, ox);
                  } else {
                    const int own = Kind == Positions::Taps
                                        ? tile.geometry.tap(tap_z, tap_y, tap_x)
                                        : tile.geometry.index(input.z + z, params.rows_are_planes ? 0 : input.y + y, input.x + x);
                    if (int(winners.at(ox, c)) == own) sums[z][y][i] += gradients.at(ox, c);
                  }
                }
              }
            }
            const bool is_complete = stores_early ? oz == (z + D::padding) / D::stride && oy == (y + H::padding) / H::stride
                                                  : oz == last<D> && oy == last<H>;
            if (is_complete) writer.store(z, y, sums[z][y]);
          }
        }
      }
    }
  }
};

}  // namespace pool
