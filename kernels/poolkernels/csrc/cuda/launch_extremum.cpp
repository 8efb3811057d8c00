// Picks the access width and the index type for maximum and minimum.
#include "cuda/launch.h"

namespace pool {
namespace {

int source_count(const ExtremumCall& call) { return call.backward ? 3 : 2; }

// The widest access that the strides and addresses allow, whatever the size of dimension 0.
int64_t access_width(const ExtremumCall& call) {
  int64_t width = widest_access(call.type);
  const auto limit = [&](const void* pointer, const int64_t* strides) {
    width = strides[0] == 1 ? aligned(pointer, call.type.bytes, width) : 1;
    for (int dim = 1; dim < call.dims; ++dim) width = dividing(strides[dim], width);
  };
  for (int s = 0; s < source_count(call); ++s) {
    if (call.source_strides[s][0] != 0) limit(call.sources[s], call.source_strides[s]);
  }
  for (const void* result : call.results) limit(result, call.result_strides);
  return width;
}

int64_t elements(const ExtremumCall& call) {
  int64_t count = 1;
  for (int dim = 0; dim < call.dims; ++dim) count *= call.sizes[dim];
  return count;
}

bool fits_narrow(const ExtremumCall& call) {
  const auto fits = [&](const int64_t* strides) {
    int64_t last = 0;
    for (int dim = 0; dim < call.dims; ++dim) last += (call.sizes[dim] - 1) * strides[dim];
    return last < kMostNarrow;
  };
  return !tuning.wide_indices && fits(call.result_strides) && fits(call.source_strides[0]) &&
         fits(call.source_strides[1]) && fits(call.source_strides[2]);
}

template <class I, int Dims>
void launch_with(const ExtremumCall& call, int64_t width, Host& host) {
  ExtremumParams<I, Dims> params{{call.sources[0], call.sources[1], call.sources[2]},
                                 {call.results[0], call.results[1]},
                                 call.minimum,
                                 I(elements(call) / width)};
  for (int dim = 0; dim < call.dims; ++dim) {
    params.sizes[dim] = Divider<I>(call.sizes[dim] / (dim == 0 ? width : 1));
    for (int s = 0; s < source_count(call); ++s) params.source_strides[s][dim] = I(call.source_strides[s][dim]);
    params.result_strides[dim] = I(call.result_strides[dim]);
  }
  const int64_t count = tuned(tuning.planes, width * call.type.bytes == kWidestAccess ? 2 : 4);
  start(host,
        {"cuda/extremum.cu", specialised("Extremum", call.type.name, call.backward, index_name<I>, Dims, width, count),
         ceil_div<int64_t>(params.packs, kBlock * count)},
        &params);
}

// Ranks share a kernel, with spare dimensions of size 1, to keep the number of builds down.
template <class I>
void launch_indexed(const ExtremumCall& call, int64_t width, Host& host) {
  if (call.dims == 1 && width > 1) launch_with<I, 1>(call, width, host);
  else if (call.dims <= 3) launch_with<I, 3>(call, width, host);
  else if (call.dims <= 5) launch_with<I, 5>(call, width, host);
  else launch_with<I, kMostDims>(call, width, host);
}

void launch(const ExtremumCall& call, int64_t width, Host& host) {
  fits_narrow(call) ? launch_indexed<int32_t>(call, width, host) : launch_indexed<int64_t>(call, width, host);
}

}  // namespace
}  // namespace pool

void run_extremum(const pool::ExtremumCall& call, pool::Host& host) {
  using namespace pool;
  const int64_t width = elements(call) < tuning.fewest_specialised ? 1 : access_width(call);
  const int64_t tail = call.sizes[0] % width;
  if (call.dims > 1 || tail == 0 || call.sizes[0] < width) return launch(call, dividing(call.sizes[0], width), host);

  // One long row: whole packs first, and then the few elements after them.
  ExtremumCall part = call;
  part.sizes[0] -= tail;
  launch(part, width, host);
  const int64_t done_bytes = part.sizes[0] * call.type.bytes;
  for (int s = 0; s < source_count(call); ++s) {
    part.sources[s] = static_cast<const char*>(call.sources[s]) + done_bytes * call.source_strides[s][0];
  }
  for (void*& result : part.results) result = result ? static_cast<char*>(result) + done_bytes : nullptr;
  part.sizes[0] = tail;
  launch(part, 1, host);
}
