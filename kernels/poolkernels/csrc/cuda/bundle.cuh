// What a thread of the general kernels does with one piece of geometry. Working out a window at run time
// costs more than moving an element, so the thread applies it to several planes, channels or pixels.
#pragma once

#include "cuda/kernel.cuh"

namespace pool {

// `Channels` neighbours of a channels-last pixel, or a `Run` of a row that no window's edge cuts, make one access.
template <int Rank, int Planes, int Channels, int Run>
struct Bundle {
  static constexpr int rank = Rank, planes = Planes, channels = Channels, run = Run;

  // Axes beyond the rank become constants, so that their loops fold away. Rank 0 is one global window.
  template <class I>
  static POOL_DEVICE GeometryOf<I> geometry(const GeometryOf<I>& given) {
    const I width = given.width.input;
    return {given.planes, Rank >= 3 ? given.depth : AxisOf<I>{}, Rank >= 2 ? given.height : AxisOf<I>{},
            Rank >= 1 ? given.width : AxisOf<I>{width, 1, width, width}, given.channels};
  }

  // A thread's planes lie far apart, so that its neighbours' lie next to them. The last may not exist.
  template <class I>
  static POOL_DEVICE bool has_plane(const PoolParams<I>& params, const Place<I>& place, int which) {
    return which == 0 || place.plane + which * params.grid.planes < params.geometry.planes;
  }

  // In elements. A plane that does not exist stands in for the last, so that loads need no guard.
  template <class I>
  static POOL_DEVICE int64_t plane_offset(const PoolParams<I>& params, const Place<I>& place, int which, I pixels) {
    const I plane = smaller<I>(place.plane + which * params.grid.planes, params.geometry.planes - 1);
    return int64_t{plane} * (pixels * params.geometry.channels);
  }
};

}  // namespace pool
