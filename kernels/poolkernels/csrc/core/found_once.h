// A process-wide table of things that are slow to find, such as built kernels.
#pragma once

#include <map>
#include <mutex>

namespace pool {

// Returns what `find` gave for this key, in any thread. Each place that calls this has a table of its own.
// `find` runs unlocked, since it waits for Python's lock, whose holder may be waiting here. So two threads may both
// run it, and the first answer stays.
template <class Key, class Find>
auto found_once(const Key& key, const Find& find) {
  using Table = std::map<Key, decltype(find())>;
  // A thread's own copy spares its later calls the lock, which a fork could also leave held.
  thread_local Table own;
  if (const auto known = own.find(key); known != own.end()) return known->second;

  static std::mutex mutex;
  static Table shared;
  std::unique_lock lock(mutex);
  if (!shared.contains(key)) {
    lock.unlock();
    const auto found = find();
    lock.lock();
    shared.emplace(key, found);
  }
  return own[key] = shared[key];
}

}  // namespace pool
