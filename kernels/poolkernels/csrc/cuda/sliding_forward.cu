// Max and average pooling over a window that is known at compile time, in either layout.
// Each thread loads the inputs of a tile of outputs once, 16 bytes at a time where the rows allow it, and reduces
// them in registers: along the width, then the height, then the depth.
// Suits small windows on large tensors. Needs fixed windows; reduce.cu takes everything else.
// Padding reads as minus infinity for max and as 0 for average.
#include "cuda/row.cuh"
#include "cuda/writers.cuh"

namespace pool {

// Reduces the taps [Begin, End), cutting at the roundest number between them. Overlapping windows then
// have pieces in common, which the compiler computes once.
template <int Begin, int End, class Tap, class Join>
POOL_DEVICE auto fold(const Tap& tap, const Join& join) {
  if constexpr (End - Begin == 1) {
    return tap(Begin);
  } else {
    constexpr int cut = [] {
      int last = End - 1;
      while ((last & (last - 1)) > Begin) last &= last - 1;
      return last;
    }();
    return join(fold<Begin, cut>(tap, join), fold<cut, End>(tap, join));
  }
}

template <class T, Reduction R, Positions Kind, bool UniformDivisor, class D, class H, class W, class A, int Threads>
struct ForwardVariant {
  using Params = SlidingParams;
  static constexpr int threads = Threads;
  using Value = Wide<T>;

  // A 16-bit maximum is bound by comparisons, so two outputs share a register: neighbouring channels, or
  // the same window of the tile's left and right half.
  static constexpr bool may_pair = R == Reduction::Max && compares_in_pairs<T>;
  static constexpr bool pairs_channels = may_pair && A::channels % 2 == 0;
  static constexpr bool pairs_halves = may_pair && !pairs_channels && W::windows % 2 == 0;
  static constexpr bool paired = pairs_channels || pairs_halves;
  static constexpr int windows = W::windows / (pairs_halves ? 2 : 1), channels = A::channels / (pairs_channels ? 2 : 1);
  using Lanes = If<paired, Pair<T>, Value>;
  using Item = If<Kind == Positions::None, Lanes, Winner<Lanes, uint32_t>>;

  // The inputs that a tile reads along an axis, padding included.
  template <class S>
  static constexpr int span = (S::windows - 1) * S::stride + S::reach + 1;

  using InputRow = Row<T, A, -W::padding, span<W>>;
  using OwnTile = Tile<D, H, W, A, Threads>;

  template <class S, int Window, class At>
  static POOL_DEVICE Item reduce(const At& at) {
    constexpr int start = Window * S::stride;
    const auto tap = [&](int step) { return at(start % S::dilation + step * S::dilation); };
    return fold<start / S::dilation, start / S::dilation + S::kernel>(tap, [](Item best, Item later) {
      if constexpr (R == Reduction::Average) return best + later;
      else if constexpr (Kind == Positions::None) return maximum(best, later);
      else return in_order(best, later);
    });
  }

  // An input's place in the span, in steps of the dilation. Leading padding takes the place of the first
  // real input after it, because that is the one to name when a window holds nothing but minus infinity.
  template <class S>
  static POOL_DEVICE int step_of(int in_span, int origin, int shift = 0) {
    const int missing = in_span + shift < S::padding ? larger(S::padding - in_span - shift - origin, 0) : 0;
    return in_span / S::dilation + ceil_div(missing, S::dilation);
  }

  static POOL_DEVICE Item input_item(const OwnTile& tile, const InputRow& row, int z, int y, int x, int c) {
    constexpr int shift = pairs_halves ? windows * W::stride : 0;
    Lanes lanes;
    if constexpr (pairs_channels) lanes = row.pair(x - W::padding, 2 * c, x - W::padding, 2 * c + 1);
    else if constexpr (pairs_halves) lanes = row.pair(x - W::padding, c, x - W::padding + shift, c);
    else lanes = row.at(x - W::padding, c);
    if constexpr (Kind == Positions::None) {
      return lanes;
    } else {
      const Frame input = tile.input();
      const auto position = [&](int shifted) -> uint32_t {
        return tile.geometry.tap(step_of<D>(z, input.z), step_of<H>(y, input.y), step_of<W>(x, input.x, shifted));
      };
      return {lanes, position(0) + (paired ? position(shift) << 16 : 0)};
    }
  }

  static POOL_DEVICE auto lane_of(Lanes lanes, int lane) {
    if constexpr (paired) return lanes.half(lane);
    else return lanes;
  }

  static POOL_DEVICE void run(const Params& params) {
    const auto tile = OwnTile::own(params);
    const Frame input = tile.input(), output = tile.output();
    const T padding = narrow<T>(R == Reduction::Max ? lowest<T>() : Value(0));

    // Rows that no window touches are dead code, and so are their loads.
    Item slices[span<D>][H::windows][windows * channels];
#pragma unroll
    for (int z = 0; z < span<D>; ++z) {
      Item rows[span<H>][windows * channels];
#pragma unroll
      for (int y = 0; y < span<H>; ++y) {
        const InputRow row(params.source, input, z - D::padding, y - H::padding, padding);
        each<windows>([&]<int X>() {
#pragma unroll
          for (int c = 0; c < channels; ++c) {
            rows[y][X * channels + c] = reduce<W, X>([&](int x) { return input_item(tile, row, z, y, x, c); });
          }
        });
      }
      each<H::windows>([&]<int Y>() {
#pragma unroll
        for (int i = 0; i < windows * channels; ++i) slices[z][Y][i] = reduce<H, Y>([&](int y) { return rows[y][i]; });
      });
    }

    const auto value_writer =
        make_writer<T, A, H::windows, W::windows, Threads>(params.result, params, tile, &OwnTile::output);
    [[maybe_unused]] const auto position_writer =
        make_writer<PositionType<Kind>, A, H::windows, Kind == Positions::None ? A::result_pixels : W::windows,
                    Threads>(params.positions, params, tile, &OwnTile::output);
    each<D::windows>([&]<int Z>() {
#pragma unroll
      for (int y = 0; y < H::windows; ++y) {
        If<paired, T, Value> values[W::windows * A::channels];
        [[maybe_unused]] int positions[W::windows * A::channels];
#pragma unroll
        for (int i = 0; i < W::windows * A::channels; ++i) {
          const int x = i / A::channels, lane = pairs_channels ? i % 2 : x / windows;
          const int held = pairs_channels ? i / 2 : i % (windows * channels);
          const Item item = reduce<D, Z>([&](int z) { return slices[z][y][held]; });
          if constexpr (R == Reduction::Average) {
            // A sum starts at +0.0.
            values[i] = tile.template reciprocal<Value, UniformDivisor>(params, Z, y, x).divide(item + Value(0));
          } else if constexpr (Kind == Positions::None) {
            values[i] = lane_of(item, lane);
          } else {
            values[i] = lane_of(item.value, lane);
            const uint32_t start = tile.geometry.tap(Z * D::stride / D::dilation, y * H::stride / H::dilation,
                                                     x % windows * W::stride / W::dilation);
            positions[i] = uint8_t((item.position - start * (paired ? 0x10001 : 1)) >> 16 * lane);
            if constexpr (Kind == Positions::Indices) {
              positions[i] = tile.geometry.index_of_tap(positions[i], output.z + Z,
                                                        params.rows_are_planes ? 0 : output.y + y, output.x + x);
            }
          }
        }
        value_writer.store(Z, y, values);
        if constexpr (Kind != Positions::None) position_writer.store(Z, y, positions);
      }
    });
    value_writer.finish();
    if constexpr (Kind != Positions::None) position_writer.finish();
  }
};

template <class T, Reduction R, Positions Kind, class D, class H, class W, int Threads, class... Tilings>
struct SlidingForward : OneOf<typename Tilings::template Of<ForwardVariant, T, R, Kind, D, H, W, Threads>...> {};

}  // namespace pool
