// Threads, and the scratch memory that each of them owns.
#pragma once

#include <initializer_list>
#include <new>

#include "core/call.h"
#include "cpu/stream.h"

namespace pool::cpu {

// Waking a thread costs about as much as touching this many elements.
inline constexpr int64_t kElementsPerThread = 32768;

// Calls body(begin, end) over ranges of [0, tasks). `cost` is roughly the elements that one task touches.
template <class Body>
void parallel_for(Host& host, int64_t tasks, int64_t cost, const Body& body) {
  const int64_t grain = ceil_div(kElementsPerThread, larger<int64_t>(cost, 1));
  const auto run = [](int64_t begin, int64_t end, const void* data) __attribute__((noinline)) {
    (*static_cast<const Body*>(data))(begin, end);
    end_streaming();
  };
  if (tasks < 2 * grain) run(0, tasks, &body);
  else host.parallel_for(tasks, grain, run, &body);
}

// An uninitialised array that starts on a cache line.
template <class T>
class Buffer {
 public:
  // Aligned by hand: the allocator's own aligned path is several times slower, which tiny calls feel.
  explicit Buffer(int64_t count)
      : memory_(count * sizeof(T) <= sizeof small_ ? small_ : operator new(count * sizeof(T) + kLine)) {}
  Buffer(const Buffer&) = delete;
  ~Buffer() {
    if (memory_ != small_) operator delete(memory_);
  }

  POOL_INLINE T* data() const {
    return reinterpret_cast<T*>((reinterpret_cast<uintptr_t>(memory_) + kLine - 1) & -kLine);
  }
  POOL_INLINE T& operator[](int64_t at) const { return data()[at]; }

 private:
  static constexpr uintptr_t kLine = kLineBytes;
  void* memory_;
  alignas(kLine) char small_[1024];
};

}  // namespace pool::cpu
