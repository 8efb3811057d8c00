// What a thread of the general kernels does with one piece of geometry. Working out a window at run time
// costs more than moving an element, so the thread applies it to several planes, channels or pixels.
#pragma once

#include "cuda/variants.cuh"

namespace pool {

// `Channels` neighbours of a channels-last pixel, or a `Run` of a row that no window's edge cuts, make one access.
// A reduction keeps `Ahead` such loads in flight for each plane.
template <int Rank, bool Adaptive = false, int Planes = 1, int Channels = 1, int Run = 1, int Ahead = 1>
struct Bundle {
  static constexpr int rank = Rank, planes = Planes, channels = Channels, run = Run, ahead = Ahead;

  // What is known becomes constant, so that its arithmetic folds away. Rank 0 is one global window.
  template <class I>
  static POOL_DEVICE FastGeometry<I> geometry(const FastGeometry<I>& given) {
    FastGeometry<I> known = given;
    if constexpr (Adaptive) {
      known.depth.adaptive = known.height.adaptive = known.width.adaptive = true;
      known.depth.dilation = known.height.dilation = known.width.dilation = 1;
    }
    if constexpr (Rank < 3) known.depth = {};
    if constexpr (Rank < 2) known.height = {};
    if constexpr (Rank < 1) {
      known.width = {};
      known.width.input = given.width.input;
      known.width.kernel = given.width.input;
    }
    return known;
  }

  // A thread's planes lie this far apart, so that its neighbours' lie next to them.
  template <class I>
  static POOL_DEVICE I plane_step(const PoolParams<I>& params) {
    return params.geometry.planes / Planes;
  }

  // Threads for the planes left over repeat the work of others on all but their last, so no load needs a guard.
  template <class I, class Body>
  static POOL_DEVICE void for_own_planes(const PoolParams<I>& params, const Place<I>& place, const Body& body) {
    body(Planes - 1);
    if (place.plane >= plane_step(params)) return;
#pragma unroll
    for (int which = 0; which < Planes - 1; ++which) body(which);
  }

  // The address of a pixel in one of the thread's planes, in a tensor of `pixels` to the plane.
  template <class T, class I>
  static POOL_DEVICE T* at(T* tensor, const PoolParams<I>& params, const Place<I>& place, int which, I pixels,
                           I pixel) {
    const I channels = params.geometry.channels;
    T* first = settled(tensor + ((place.plane * pixels + pixel) * channels + place.channel * Channels));
    return first + which * (plane_step(params) * pixels * channels);
  }
};

}  // namespace pool
