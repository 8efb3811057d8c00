// What the launch code shares: naming a kernel, starting it, and the settings that a sweep may override.
#pragma once

#include <bit>
#include <initializer_list>
#include <string>
#include <vector>

#include "cuda/params.h"

namespace pool {

struct Launch {
  const char* source;
  std::string kernel;
  int64_t blocks;
  int threads = kBlock;
  int parts = 1;  // the grid's y axis
};

// Builds and loads the kernel on first use, and queues it on the host's stream.
void start(Host& host, const Launch& launch, const void* params);

// Each field but the first is 0 to leave the choice to the launch code.
struct Tuning {
  // Smaller tensors share one plain kernel for each op and type, since a launch takes longer than their work.
  int64_t fewest_specialised = 1 << 19;
  int64_t tile_depth = 0, tile_height = 0;  // in windows
  int64_t tile_width = 0;                   // in multiples of the narrowest tile
  int64_t access_bytes = 0, threads = 0;
  int64_t planes = 0, slices = 0, parts = 0;
  int64_t general_only = 0, wide_indices = 0;
  // Builds only the variant that runs, and gives even adaptive windows to the sliding kernels.
  int64_t exact = 0;
  // Candidates for short and odd rows, which the launch code does not choose until a sweep shows where they win.
  int64_t bands = 0, shifts = 0;
};

}  // namespace pool

// Hidden, so that the launcher and the planner each have their own.
inline pool::Tuning tuning;
POOL_EXPORT __attribute__((used)) inline pool::Tuning* own_tuning() { return &tuning; }

namespace pool {

inline int64_t tuned(int64_t override, int64_t choice) { return override != 0 ? override : choice; }

inline std::string spelled(const std::string& text) { return text; }
inline std::string spelled(const char* text) { return text; }
inline std::string spelled(bool flag) { return flag ? "true" : "false"; }
inline std::string spelled(std::integral auto number) { return std::to_string(number); }

inline std::string spelled(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) (text += text.empty() ? "" : ",") += name;
  return text;
}

inline std::string spelled(Positions kind) {
  return kind == Positions::None   ? "Positions::None"
         : kind == Positions::Taps ? "Positions::Taps"
                                   : "Positions::Indices";
}

template <class I>
inline constexpr const char* index_name = sizeof(I) == 4 ? "int32_t" : "int64_t";

// The C++ name of a template's specialisation.
template <class... Arguments>
std::string specialised(const char* name, const Arguments&... arguments) {
  std::string text = name;
  char separator = '<';
  ((text += separator, text += spelled(arguments), separator = ','), ...);
  return text += '>';
}

// 32-bit kernels keep this far below 2^31, so that a step past the end of a loop or a grid cannot overflow.
inline constexpr int64_t kMostNarrow = (int64_t{1} << 31) - (1 << 25);

// The most elements, a power of two up to `most`, that divide `count`.
inline int64_t dividing(int64_t count, int64_t most) { return count == 0 ? most : smaller(count & -count, most); }

// The most elements, a power of two up to `most`, that one access may move at this address.
inline int64_t aligned(const void* pointer, int64_t element_bytes, int64_t most) {
  const int64_t bytes = dividing(reinterpret_cast<intptr_t>(pointer), kWidestAccess);
  return bytes == kWidestAccess ? most : smaller(bytes / element_bytes, most);
}

inline int64_t widest_access(const ElementType& type) {
  return larger<int64_t>(tuned(tuning.access_bytes, kWidestAccess) / type.bytes, 1);
}

}  // namespace pool
