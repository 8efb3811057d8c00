// Max and average pooling over any window: global, adaptive, large, or on a tensor too small to specialise for.
// The sum behind a broadcast gradient comes here too.
// A window is sliced among threads, which merge through shuffles and shared memory. Where there are too few
// windows to fill the GPU, several blocks share each, and a second launch with `from_parts` merges their parts.
// The order of additions depends on the shape alone, and no thread adds a long run.
#include "cuda/bundle.cuh"

namespace pool {

// A kernel's variants all use this one. With one each, they could need more than a block may have.
template <class State, int MostStates>
POOL_DEVICE auto& shared_states() {
  __shared__ State states[MostStates][kBlock / 2];
  return states;
}

template <class T, Reduction R, class I, class B, int MostStates>
struct ReduceVariant {
  using Params = ReduceParams<I>;
  static constexpr int threads = kBlock;
  static constexpr int count = B::planes * B::channels;
  // Even without positions to record, they decide between -0.0 and 0.0 in different slices.
  using State = If<R == Reduction::Max, Winner<Wide<T>, I>, Wide<T>>;

  static POOL_DEVICE State merge(State a, State b) {
    if constexpr (R == Reduction::Max) return in_any_order(a, b);
    else return a + b;
  }

  static POOL_DEVICE void scan(const Params& params, const Place<I>& place, int slice, State (&states)[count]) {
    const FastGeometry<I> geometry = B::geometry(params.geometry);
    const Taps<I> zs = geometry.depth.taps(place.z), ys = geometry.height.taps(place.y),
                  xs = geometry.width.taps(place.x);
    const bool by_tap = params.kind == Positions::Taps;
    const auto index = [&](I z, I y, I x) {
      return geometry.index(zs.first + z * geometry.depth.dilation, ys.first + y * geometry.height.dilation,
                            xs.first + x * geometry.width.dilation);
    };
    const auto position = [&](I z, I y, I x) {
      return by_tap ? geometry.tap(zs.skipped + z, ys.skipped + y, xs.skipped + x) : index(z, y, x);
    };

    State start{};
    if constexpr (R == Reduction::Max) {
      start = {lowest<T>(), zs.count > 0 && ys.count > 0 && xs.count > 0 ? position(0, 0, 0) : by_tap ? 0 : -1};
    }
#pragma unroll
    for (State& state : states) state = start;

    const int across = 1 << params.width_bits, down = 1 << params.height_bits, deep = 1 << params.depth_bits;
    const int from_y = B::rank >= 2 ? slice >> params.width_bits & (down - 1) : 0;
    const int from_z = B::rank >= 3 ? slice >> (params.width_bits + params.height_bits) : 0;
    for (I z = from_z; z < zs.count; z += B::rank >= 3 ? deep : 1) {
      for (I y = from_y; y < ys.count; y += B::rank >= 2 ? down : 1) {
        // Several loads are in flight before the first is used.
        for (I x = (slice & (across - 1)) * B::run; x < xs.count; x += B::ahead * across * B::run) {
          using Load = Pack<T, B::channels * B::run>;
          Load loads[B::ahead][B::planes];
#pragma unroll
          for (int a = 0; a < B::ahead; ++a) {
            const I at = x + a * across * B::run;
#pragma unroll
            for (int p = 0; p < B::planes; ++p) {
              // This value changes neither a sum nor a winner.
              loads[a][p] = Load::filled(narrow<T>(R == Reduction::Max ? lowest<T>() : Wide<T>(0)));
              if (a == 0 || at < xs.count) {
                loads[a][p] = Load::load(B::at(static_cast<const T*>(params.source), params, place, p,
                                               geometry.input_pixels(), index(z, y, at)));
              }
            }
          }
#pragma unroll
          for (int a = 0; a < B::ahead; ++a) {
            [[maybe_unused]] const I first = position(z, y, smaller<I>(x + a * across * B::run, xs.count - 1));
#pragma unroll
            for (int i = 0; i < count * B::run; ++i) {
              const Wide<T> value = loads[a][i / (B::channels * B::run)][i % (B::channels * B::run)];
              State& state = states[i / B::run];
              if constexpr (R == Reduction::Max) state = in_order(state, State{value, first + i % B::run});
              else state += value;
            }
          }
        }
      }
    }
  }

  // Leaves the block's answer in slice 0. `spacing` is the distance in threads between slices.
  static POOL_DEVICE void merge_slices(State (&states)[count], int slice, int slices, int item, int spacing) {
    auto& passed = shared_states<State, MostStates>();
    for (int half = slices / 2; half >= 1; half /= 2) {
      if (half * spacing >= kWarp) {
        const int slot = spacing == 1 ? item * half + slice % half : slice % half * spacing + item;
        if (slice >= half && slice < 2 * half) {
#pragma unroll
          for (int i = 0; i < count; ++i) passed[i][slot] = states[i];
        }
        __syncthreads();
        if (slice < half) {
#pragma unroll
          for (int i = 0; i < count; ++i) states[i] = merge(states[i], passed[i][slot]);
        }
        __syncthreads();
      } else {
#pragma unroll
        for (State& state : states) state = merge(state, shuffle(state, threadIdx.x % kWarp ^ half * spacing));
      }
    }
  }

  static POOL_DEVICE void finish(const Params& params, const Place<I>& place, const State (&states)[count]) {
    const FastGeometry<I> geometry = B::geometry(params.geometry);
    const I pixel = (place.z * geometry.height.output + place.y) * geometry.width.output + place.x;
    [[maybe_unused]] const int64_t divisor = params.divisor.of(geometry, place.z, place.y, place.x);
    B::for_own_planes(params, place, [&](int p) {
      const auto store = [&]<class Element>(Element* tensor, const auto* values) {
        Pack<Element, B::channels>::of(values).store(B::at(tensor, params, place, p, geometry.output_pixels(), pixel));
      };
      Wide<T> values[B::channels];
      [[maybe_unused]] I positions[B::channels];
#pragma unroll
      for (int c = 0; c < B::channels; ++c) {
        const State& state = states[p * B::channels + c];
        if constexpr (R == Reduction::Max) values[c] = state.value, positions[c] = state.position;
        else values[c] = average<Wide<T>>(state, divisor);
      }
      store(static_cast<T*>(params.result), values);
      if constexpr (R == Reduction::Max) {
        if (params.kind == Positions::Taps) store(static_cast<uint8_t*>(params.positions), positions);
        if (params.kind == Positions::Indices) store(static_cast<int64_t*>(params.positions), positions);
      }
    });
  }

  static POOL_DEVICE void run(const Params& params) {
    const int slices = 1 << params.block_bits, block_items = kBlock >> params.block_bits;
    // Neighbouring threads read neighbouring addresses: a row's pixels, or a pixel's channels.
    const int spacing = params.geometry.channels == 1 ? 1 : block_items;
    const int slice = spacing == 1 ? threadIdx.x & (slices - 1) : threadIdx.x * slices / kBlock;
    const int in_block = spacing == 1 ? threadIdx.x >> params.block_bits : threadIdx.x & (block_items - 1);
    const I wanted = I(blockIdx.x) * block_items + in_block, item = smaller<I>(wanted, params.grid.items - 1);
    const Place<I> place = locate<B::rank, true>(params.grid, item);
    const auto partials = [&](int part) {
      return static_cast<State*>(params.partials) + (int64_t{part} * params.grid.items + item) * count;
    };

    State states[count];
    if (params.from_parts) {
#pragma unroll
      for (int i = 0; i < count; ++i) states[i] = partials(slice)[i];
#pragma unroll 1
      for (int part = slice + slices; part < params.parts; part += slices) {
#pragma unroll
        for (int i = 0; i < count; ++i) states[i] = merge(states[i], partials(part)[i]);
      }
    } else {
      scan(params, place, blockIdx.y * slices + slice, states);
    }
    merge_slices(states, slice, slices, in_block, spacing);

    if (slice != 0 || wanted != item) return;
    if (params.from_parts || params.parts == 1) return finish(params, place, states);
#pragma unroll
    for (int i = 0; i < count; ++i) partials(blockIdx.y)[i] = states[i];
  }
};

template <class... Bundles>
POOL_INLINE constexpr int most_states() {
  int most = 0;
  ((most = larger(most, Bundles::planes * Bundles::channels)), ...);
  return most;
}

template <class T, Reduction R, class I, class... Bundles>
struct Reduce : OneOf<ReduceVariant<T, R, I, Bundles, most_states<Bundles...>()>...> {};

template <class T, Reduction R, class I, class... Bundles>
inline constexpr int least_blocks<Reduce<T, R, I, Bundles...>> =
    sizeof(I) == 8 || (R == Reduction::Max && ((Bundles::planes > 1) || ...));

}  // namespace pool
