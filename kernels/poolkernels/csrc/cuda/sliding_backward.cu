// The gradient of max and average pooling over a window that is known at compile time, in either layout.
// Each thread owns a tile of inputs, a whole number of strides long, so which tap of which window meets which
// input is fixed. It loads those windows' gradients once and adds them up in registers: no zero-fill, no atomics,
// and the same order every time.
// Suits small windows on large tensors. Needs fixed windows; spread.cu takes everything else.
#include "cuda/row.cuh"
#include "cuda/writers.cuh"

namespace pool {

template <class T, Reduction R, Positions Kind, bool UniformDivisor, class D, class H, class W, class A, int Threads>
struct BackwardVariant {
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

  static constexpr int across = last<W> - first<W> + 1, row_size = inputs<W> * A::channels;
  using Sums = Value[inputs<D>][inputs<H>][row_size];
  using OwnTile = Tile<D, H, W, A, Threads>;

  // Calls body(tap, input) for each tap of a window that falls in the tile.
  template <class S, class Body>
  static POOL_DEVICE void for_taps(int window, const Body& body) {
    const int start = window * S::stride - S::padding, skipped = ceil_div(larger(-start, 0), S::dilation);
    // The shortest loop that will do, since the compiler unrolls it before it drops the dead steps.
#pragma unroll
    for (int step = 0; step < smaller(S::kernel, ceil_div(inputs<S>, S::dilation)); ++step) {
      const int tap = skipped + step, input = start + tap * S::dilation;
      if (tap < S::kernel && input < inputs<S>) body(tap, input);
    }
  }

  // With many taps for each gradient, testing bits is cheaper than comparing: one instruction tests seven.
  static POOL_DEVICE bool is_tap(uint32_t winner, uint32_t tap) {
    constexpr int taps = D::kernel * H::kernel * W::kernel;
    if constexpr (taps > 32 || taps < 8 * D::stride * H::stride * W::stride) return winner == tap;
    else return __funnelshift_l(0, 1, winner) >> tap & 1;
  }

  // These two add what one row of windows sends back. An average sends the same to each row under it.
  static POOL_DEVICE void add_shares(const Params& params, const OwnTile& tile, int oz, int oy, Sums& sums) {
    const Row<T, A, first<W>, across> gradients(params.source, tile.output(), oz, oy, T{});
    Value row[row_size];
#pragma unroll
    for (Value& sum : row) sum = -Value(0);  // Unlike +0.0, adding to this costs nothing.
#pragma unroll
    for (int i = 0; i < across * A::channels; ++i) {
      const int ox = first<W> + i / A::channels, c = i % A::channels;
      const Value share =
          gradients.at(ox, c) * tile.template reciprocal<Value, UniformDivisor>(params, oz, oy, ox).scale;
      for_taps<W>(ox, [&](int, int x) { row[x * A::channels + c] += share; });
    }
#pragma unroll
    for (int i = 0; i < row_size; ++i) {
      for_taps<D>(oz, [&](int, int z) { for_taps<H>(oy, [&](int, int y) { sums[z][y][i] += row[i]; }); });
    }
  }

  static POOL_DEVICE void add_to_winners(const Params& params, const OwnTile& tile, int oz, int oy, Sums& sums) {
    const Row<T, A, first<W>, across> gradients(params.source, tile.output(), oz, oy, T{});
    const Row<PositionType<Kind>, A, first<W>, across> winners(params.positions, tile.output(), oz, oy, 0);
    const Frame input = tile.input();
#pragma unroll
    for (int i = 0; i < across * A::channels; ++i) {
      const int ox = first<W> + i / A::channels, c = i % A::channels, winner = winners.at(ox, c);
      for_taps<D>(oz, [&](int tap_z, int z) {
        for_taps<H>(oy, [&](int tap_y, int y) {
          for_taps<W>(ox, [&](int tap_x, int x) {
            const int index = tile.geometry.index(input.z + z, params.rows_are_planes ? 0 : input.y + y, input.x + x);
            if (Kind == Positions::Taps ? is_tap(winner, tile.geometry.tap(tap_z, tap_y, tap_x)) : winner == index) {
              sums[z][y][x * A::channels + c] += gradients.at(ox, c);
            }
          });
        });
      });
    }
  }

  static POOL_DEVICE void run(const Params& params) {
    const auto tile = OwnTile::own(params);
    const auto writer = make_writer<T, A, inputs<H>, inputs<W>, Threads>(params.result, params, tile, &OwnTile::input);
    // Stores between the loads hold the later loads back, so they wait unless the tile would spill.
    constexpr bool stores_early = sizeof(Sums) > 256;

    Sums sums = {};
    // The compiler gives up on unrolling these two for large windows, which would put the sums in memory.
    each<last<D> - first<D> + 1>([&]<int Slice>() {
      each<last<H> - first<H> + 1>([&]<int Line>() {
        constexpr int oz = first<D> + Slice, oy = first<H> + Line;
        if constexpr (R == Reduction::Average) add_shares(params, tile, oz, oy, sums);
        else add_to_winners(params, tile, oz, oy, sums);
#pragma unroll
        for (int row = 0; row < inputs<D> * inputs<H>; ++row) {
          const int z = row / inputs<H>, y = row % inputs<H>;
          const bool is_due = stores_early ? oz == (z + D::padding) / D::stride && oy == (y + H::padding) / H::stride
                                           : oz == last<D> && oy == last<H>;
          if (is_due) writer.store(z, y, sums[z][y]);
        }
      });
    });
    writer.finish();
  }
};

template <class T, Reduction R, Positions Kind, class D, class H, class W, int Threads, class... Tilings>
struct SlidingBackward : OneOf<typename Tilings::template Of<BackwardVariant, T, R, Kind, D, H, W, Threads>...> {};

}  // namespace pool
