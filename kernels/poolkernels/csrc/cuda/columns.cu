// Max and average pooling of contiguous planes over tall windows whose edges would cut wide loads, such as 11 x 11
// or uneven adaptive ones. A thread reduces 8 or 16 bytes of neighbouring columns down a row of windows, so a warp
// reads whole rows. The columns go to shared memory, where one thread for each window merges them. Needs no dilation,
// and rows that fit its shared memory.
#include "cuda/bundle.cuh"
#include "cuda/outcome.cuh"

namespace pool {

template <class T, Reduction R, int Rank>
struct Columns {
  using B = Bundle<Rank>;
  using Params = ColumnsParams;
  static constexpr int threads = kBlock, ahead = 4, widest = kWidestAccess / sizeof(T);
  using Answer = Outcome<T, R>;
  using State = typename Answer::State;

  // A winner's position is that of its row's start.
  template <int Run>
  static POOL_DEVICE void reduce_columns(const Params& params, int item, State* columns) {
    using Load = Pack<T, Run>;
    const FastGeometry<int> geometry = B::geometry(params.geometry);
    const Place<int> place = locate<B::rank, false>(params.packs, item);
    const Taps<int> zs = geometry.depth.taps(place.z), ys = geometry.height.taps(place.y);
    const auto index = [&](int z, int y) { return geometry.index(zs.first + z, ys.first + y, 0); };
    const auto position = [&](int z, int y) {
      return params.kind == Positions::Taps ? geometry.tap(zs.skipped + z, ys.skipped + y, 0) : index(z, y);
    };
    const T* source =
        settled(static_cast<const T*>(params.source) + int64_t{place.plane} * geometry.input_pixels() + place.x * Run);

    State states[Run];
#pragma unroll
    for (State& state : states) state = Answer::start(position(0, 0));
    for (int z = 0; z < zs.count; ++z) {
      for (int y = 0; y < ys.count; y += ahead) {
        Load loads[ahead];
#pragma unroll
        for (int a = 0; a < ahead; ++a) {
          loads[a] = Load::filled(narrow<T>(Answer::neutral()));
          if (a == 0 || y + a < ys.count) loads[a] = Load::load(source + index(z, y + a));
        }
#pragma unroll
        for (int i = 0; i < ahead * Run; ++i) {
          State& state = states[i % Run];
          state = Answer::with_later(state, loads[i / Run][i % Run], position(z, y + i / Run));
        }
      }
    }
    bit_cast<Pack<State, Run>>(states).store(columns);
  }

  static POOL_DEVICE void merge_window(const Params& params, int item, const State* rows) {
    const FastGeometry<int> geometry = B::geometry(params.geometry);
    const Place<int> place = locate<B::rank, false>(params.grid, item);
    const Taps<int> xs = geometry.width.taps(place.x);
    const State* columns =
        rows + (item / params.grid.width - int(blockIdx.x) * params.block_rows) * geometry.width.input + xs.first;
    const auto column = [&](int x) {
      State state = columns[x];
      if constexpr (R == Reduction::Max) state.position += (params.kind == Positions::Taps ? xs.skipped : xs.first) + x;
      return state;
    };
    State state = column(0);
    for (int x = 1; x < xs.count; ++x) {
      if constexpr (R == Reduction::Max) state = in_any_order(state, column(x));
      else state += column(x);
    }
    Answer::store(params, item, state, params.divisor.of(geometry, place.z, place.y, place.x));
  }

  static POOL_DEVICE void run(const Params& params) {
    alignas(kWidestAccess) __shared__ State rows[most_columns(sizeof(State))];
    const auto for_block_items = [&](const Grid<int>& grid, const auto& body) {
      const int count = params.block_rows * grid.width, first = blockIdx.x * count;
      for (int at = threadIdx.x; at < smaller(count, grid.items - first); at += threads) body(first + at, at);
    };
    for_block_items(params.packs, [&](int item, int at) {
      if (params.variant == 0) reduce_columns<widest>(params, item, rows + at * widest);
      else reduce_columns<widest / 2>(params, item, rows + at * (widest / 2));
    });
    __syncthreads();
    for_block_items(params.grid, [&](int item, int) { merge_window(params, item, rows); });
  }
};

}  // namespace pool
