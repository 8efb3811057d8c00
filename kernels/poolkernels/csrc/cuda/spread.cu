// The gradient of max and average pooling over any window: global, adaptive, large, or on a tensor too small to
// specialise for. Each thread owns an input position and adds up what the windows over it send back: no
// zero-fill, no atomics, and the same order every time.
#include "cuda/bundle.cuh"

namespace pool {

template <class T, Reduction R, class I, class B>
struct SpreadVariant {
  using Params = PoolParams<I>;
  static constexpr int threads = kBlock;
  static constexpr int width = B::channels * B::run;

  // An adaptive layer records taps or indices as the size of its input allows.
  static POOL_DEVICE void run(const Params& params) {
    if (R == Reduction::Max && params.kind == Positions::Indices) {
      spread(params, static_cast<const int64_t*>(params.positions));
    } else {
      spread(params, static_cast<const uint8_t*>(params.positions));
    }
  }

  template <class Position>
  static POOL_DEVICE void spread(const Params& params, [[maybe_unused]] const Position* positions) {
    const I item = I(blockIdx.x) * kBlock + threadIdx.x;
    if (item >= params.grid.items) return;
    const FastGeometry<I> geometry = B::geometry(params.geometry);
    const Place<I> place = locate<larger(B::rank, 1), true>(params.grid, item);
    const I x = place.x * B::run, index = geometry.index(place.z, place.y, x);
    const Windows<I> zs = geometry.depth.covering(place.z), ys = geometry.height.covering(place.y),
                     xs = B::rank == 0 ? Windows<I>{0, 1} : geometry.width.covering(x);

    Wide<T> sums[B::planes][width] = {};
    for (I oz = zs.begin; oz < zs.end; ++oz) {
      const I tap_z = geometry.depth.tap_at(oz, place.z);
      for (I oy = ys.begin; oy < ys.end; ++oy) {
        const I tap_y = geometry.height.tap_at(oy, place.y);
        for (I ox = xs.begin; ox < xs.end; ++ox) {
          const I tap_x = geometry.width.tap_at(ox, x);
          if (tap_z < 0 || tap_y < 0 || tap_x < 0) continue;
          const I pixel = (oz * geometry.height.output + oy) * geometry.width.output + ox;
          const auto load = [&]<class Element>(const Element* tensor, int p) {
            return Pack<Element, B::channels>::load(B::at(tensor, params, place, p, geometry.output_pixels(), pixel));
          };
          const T* source = static_cast<const T*>(params.source);
          if constexpr (R == Reduction::Average) {
            const Wide<T> scale = 1 / Wide<T>(params.divisor.of(geometry, oz, oy, ox));
#pragma unroll
            for (int p = 0; p < B::planes; ++p) {
              const auto gradients = load(source, p);
#pragma unroll
              for (int i = 0; i < width; ++i) sums[p][i] += gradients[i / B::run] * scale;
            }
          } else {
            const I own = sizeof(Position) == 1 ? geometry.tap(tap_z, tap_y, tap_x) : index;
#pragma unroll
            for (int p = 0; p < B::planes; ++p) {
              const auto gradients = load(source, p);
              const auto winners = load(positions, p);
#pragma unroll
              for (int i = 0; i < width; ++i) {
                if (I(winners[i / B::run]) == own + i % B::run) sums[p][i] += gradients[i / B::run];
              }
            }
          }
        }
      }
    }

    B::for_own_planes(params, place, [&](int p) {
      Pack<T, width>::of(sums[p]).store(
          B::at(static_cast<T*>(params.result), params, place, p, geometry.input_pixels(), index));
    });
  }
};

template <class T, Reduction R, class I, class... Bundles>
struct Spread : OneOf<SpreadVariant<T, R, I, Bundles>...> {};

}  // namespace pool
