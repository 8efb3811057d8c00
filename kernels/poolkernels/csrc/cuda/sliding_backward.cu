// The gradient of max and average pooling over a window that is known at compile time, in either layout.
// Each thread owns a tile of inputs, a whole number of strides long, so which tap of which window meets which
// input is fixed. It loads those windows' gradients once and adds them up in registers: no zero-fill, no atomics,
// and the same order every time.
// Suits small windows on large tensors. Needs fixed windows; spread.cu takes everything else.
#include "cuda/row.cuh"
#include "cuda/writers.cuh"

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

  // Calls body(tap, input) for each tap of a window that falls in the tile.
  template <class S, class Body>
  static POOL_DEVICE void for_taps(int window, const Body& body) {
#pragma unroll
    for (int tap = 0; tap < S::kernel; ++tap) {
      const int input = window * S::stride - S::padding + tap * S::dilation;
      if (input >= 0 && input < inputs<S>) body(tap, input);
    }
  }

  // With many taps for each gradient, testing bits is cheaper than comparing: one instruction tests seven.
  static POOL_DEVICE bool is_tap(uint32_t winner, uint32_t tap) {
    constexpr int taps = D::kernel * H::kernel * W::kernel;
    if constexpr (taps > 32 || taps < 8 * D::stride * H::stride * W::stride) return winner == tap;
    else return __funnelshift_l(0, 1, winner) >> tap & 1;
  }

  static POOL_DEVICE void run(const Params& params) {
    using OwnTile = Tile<D, H, W, A, Threads>;
    const auto tile = OwnTile::own(params);
    const Frame input = tile.input(), output = tile.output();
    const auto writer = make_writer<T, A, inputs<H>, inputs<W>, Threads>(params.result, params, tile, &OwnTile::input);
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
        for (int i = 0; i < count * A::channels; ++i) {
          const int ox = first<W> + i / A::channels, c = i % A::channels;
          Value gradient = gradients.at(ox, c);
          if constexpr (R == Reduction::Average) gradient *= tile.template scale<Value, UniformDivisor>(params, oz, oy, ox);
          for_taps<D>(oz, [&](int tap_z, int z) {
            for_taps<H>(oy, [&](int tap_y, int y) {
              for_taps<W>(ox, [&](int tap_x, int x) {
                bool receives = true;
                if constexpr (Kind == Positions::Taps) {
                  receives = is_tap(winners.at(ox, c), tile.geometry.tap(tap_z, tap_y, tap_x));
                } else if constexpr (Kind == Positions::Indices) {
                  const int row = params.rows_are_planes ? 0 : input.y + y;
                  receives = int(winners.at(ox, c)) == tile.geometry.index(input.z + z, row, input.x + x);
                }
                if (receives) sums[z][y][x * A::channels + c] += gradient;
              });
            });
          });
        }
#pragma unroll
        for (int row = 0; row < inputs<D> * inputs<H>; ++row) {
          const int z = row / inputs<H>, y = row % inputs<H>;
          const bool is_due = stores_early ? oz == (z + D::padding) / D::stride && oy == (y + H::padding) / H::stride
                                           : oz == last<D> && oy == last<H>;
          if (is_due) writer.store(z, y, sums[z][y]);
        }
      }
    }
    writer.finish();
  }
};

}  // namespace pool
