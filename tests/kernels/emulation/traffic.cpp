// Stands in for cuda/planner.cpp: runs the first blocks of each launch on tensors that are only addresses, and
// counts the 32-byte sectors that they touch.
#include <unordered_map>
#include <utility>
#include <vector>

#include "emulation/fibers.h"
#define run_pool launch_pool
#include "cuda/launch_pool.cpp"
#undef run_pool

namespace {

constexpr int64_t kSector = 32, kSampleBytes = 4 << 20, kCacheBytes = 1 << 20;

struct Access {
  int warp;
  const void* site;
  int turn;  // how often this thread had been at the site before
  uintptr_t address;
  int bytes;
  bool is_store;

  auto operator<=>(const Access&) const = default;
  bool shares_request(const Access& other) const {
    return warp == other.warp && site == other.site && turn == other.turn;
  }
};

std::vector<Access> accesses;  // of one block
std::unordered_map<const void*, int> turns[kMostThreads];
std::string report;

void note_access(const void* site, const void* address, int bytes, bool is_store) {
  const int thread = machine.thread.x;
  accesses.push_back({thread / pool::kWarp, site, turns[thread][site]++, uintptr_t(address), bytes, is_store});
}

class Traffic {
 public:
  void add_block() {
    ++block_;
    std::sort(accesses.begin(), accesses.end());
    for (size_t first = 0, next = 0; first < accesses.size(); first = next) {
      while (next < accesses.size() && accesses[next].shares_request(accesses[first])) ++next;
      add_request(std::span(accesses).subspan(first, next - first));
    }
  }

  bool is_enough() const { return int64_t(seen_.size()) * kSector >= kSampleBytes; }

  std::string text() const {
    std::string line;
    for (const int64_t count :
         {touched_[0], least_[0], touched_[1], least_[1], from_l2_, from_dram_, int64_t(seen_.size())})
      line += ' ' + std::to_string(count);
    return line;
  }

 private:
  struct Visit {
    int64_t block = 0, misses = -kCacheBytes;
  };

  // Sorted by address.
  void add_request(std::span<const Access> lanes) {
    const bool is_store = lanes[0].is_store;
    int64_t bytes = 0;
    uintptr_t last = 0;
    for (const Access& lane : lanes) {
      if (lane.address != last) bytes += lane.bytes;
      if (lane.address / kSector != last / kSector) add_sector(lane.address / kSector, is_store);
      last = lane.address;
    }
    least_[is_store] += pool::ceil_div(bytes, kSector);
  }

  // A block's L1 keeps what the block loads, and passes every store on. The L2 keeps the latest misses.
  void add_sector(uintptr_t sector, bool is_store) {
    ++touched_[is_store];
    Visit& visit = seen_[sector];
    from_l2_ += is_store || visit.block != block_;
    visit.block = block_;
    if ((from_dram_ - visit.misses) * kSector > kCacheBytes) visit.misses = ++from_dram_;
  }

  std::unordered_map<uintptr_t, Visit> seen_;
  int64_t block_ = 0, touched_[2] = {}, least_[2] = {}, from_l2_ = 0, from_dram_ = 0;
};

}  // namespace

void pool::start(Host& host, const Launch& launch, const void* params) {
  require(launch.parts == 1, "blocks that share a window need real scratch memory");
  prepare(host, launch, params);
  machine.note_access = note_access;
  Traffic traffic;
  for (unsigned block = 0; block < launch.blocks && !traffic.is_enough(); ++block) {
    accesses.clear();
    for (auto& sites : std::span(turns, launch.threads)) {
      for (auto& [site, turn] : sites) turn = 0;
    }
    machine.block = {block, 0};
    run_block(launch.threads, false);
    traffic.add_block();
  }
  report += launch.kernel + traffic.text() + '\n';
}

// Meta tensors all lie at address 0.
void run_pool(const pool::PoolCall& call, pool::Host& host) {
  const auto place = [](uintptr_t tensor) { return reinterpret_cast<void*>(tensor << 40); };
  pool::PoolCall placed = call;
  placed.source = place(1), placed.result = place(2), placed.positions = place(3);
  launch_pool(placed, host);
}

// A line for each launch since the last call: the kernel and its counts.
POOL_EXPORT const char* take_traffic() {
  static std::string taken;
  taken = std::exchange(report, "");
  return taken.c_str();
}
