#include "ops/backend.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/DeviceGuard.h>
#include <dlfcn.h>

#include <csignal>
#include <string>
#include <tuple>
#include <vector>

#include "core/found_once.h"
#include "ops/ops.h"

namespace pool {
namespace {

enum class Outcome : int { Built, Failed, Interrupted };
using Builder = Outcome (*)(const char* target, const char* variant, char* answer, size_t capacity);
Builder builder = nullptr;
thread_local bool planning = false;

void* symbol(const char* library, const char* name, int flags) {
  void* handle = dlopen(library, RTLD_NOW | flags);
  void* found = handle ? dlsym(handle, name) : nullptr;
  TORCH_CHECK(found, "poolkernels cannot load ", name, ": ", dlerror());
  return found;
}

class TorchHost final : public Host {
 public:
  explicit TorchHost(c10::Device device) : device_(device) {
    if (device.is_cuda()) guard_.reset_device(device);
  }

  void parallel_for(int64_t count, int64_t grain, void (*body)(int64_t, int64_t, const void*),
                    const void* data) override {
    at::parallel_for(0, count, grain, [&](int64_t begin, int64_t end) { body(begin, end, data); });
  }

  int threads() override { return at::get_num_threads(); }

  void* stream() override {
    // This entry of torch's stable C interface spares the ops a dependency on CUDA's headers.
    static const auto current_stream = reinterpret_cast<int32_t (*)(int32_t, void**)>(
        symbol("libtorch_cuda.so", "aoti_torch_get_current_cuda_stream", RTLD_NOLOAD));
    void* stream = nullptr;
    TORCH_CHECK(current_stream(device_.index(), &stream) == 0, "torch has no current stream on ", device_);
    return stream;
  }

  void* scratch(int64_t bytes) override {
    return scratch_.emplace_back(at::empty({bytes}, at::device(device_).dtype(at::kByte))).mutable_data_ptr();
  }

  const char* build(const char* target, const char* variant) override {
    answer_.resize(1 << 14);
    const Outcome outcome = builder(target, variant, answer_.data(), answer_.size());
    // A KeyboardInterrupt cannot travel through C++, so Python gets the signal a second time.
    if (outcome == Outcome::Interrupted) std::raise(SIGINT);
    TORCH_CHECK(outcome == Outcome::Built, answer_.c_str());
    return answer_.c_str();
  }

 private:
  c10::Device device_;
  c10::OptionalDeviceGuard guard_;
  std::vector<at::Tensor> scratch_;
  std::string answer_;
};

template <class Call>
void run_family(c10::Device device, const char* family, const char* entry, const Call& call) {
  TorchHost host(device);
  void* found = found_once(std::tuple(device.type(), family, call.type.name), [&] {
    const std::string target = std::string(device.is_cuda() ? "cuda " : device.is_meta() ? "plan " : "cpu ") + family;
    return symbol(host.build(target.c_str(), call.type.name), entry, RTLD_LOCAL);
  });
  reinterpret_cast<void (*)(const Call&, Host&)>(found)(call, host);
}

}  // namespace

bool is_planning() { return planning; }

std::optional<ElementType> element_type(c10::ScalarType dtype) {
  switch (dtype) {
    case at::kHalf: return ElementType{"Half", 2, true};
    case at::kBFloat16: return ElementType{"BFloat16", 2, true};
    case at::kFloat: return ElementType{"float", 4, true};
    case at::kDouble: return ElementType{"double", 8, true};
    case at::kBool:
    case at::kByte: return ElementType{"uint8_t", 1, false};
    case at::kChar: return ElementType{"int8_t", 1, false};
    case at::kShort: return ElementType{"int16_t", 2, false};
    case at::kInt: return ElementType{"int32_t", 4, false};
    case at::kLong: return ElementType{"int64_t", 8, false};
    default: return std::nullopt;
  }
}

Tensor allocate(Sizes shape, Sizes strides, c10::Device device, at::ScalarType dtype) {
  // Going past the dispatcher saves a tenth of a tiny call, but only its kernel fills in deterministic mode.
  if (device.is_cpu() && !at::globalContext().deterministicAlgorithms()) {
    return at::detail::empty_strided_cpu(C10_AS_INTARRAYREF_SLOW(shape), C10_AS_INTARRAYREF_SLOW(strides), dtype);
  }
  return at::empty_strided_symint(shape, strides, at::device(device).dtype(dtype));
}

void run_on(c10::Device device, const PoolCall& call) {
  const bool is_average = call.pass == Pass::AvgForward || call.pass == Pass::AvgBackward;
  run_family(device, is_average ? "avg" : "max", "run_pool", call);
}

void run_on(c10::Device device, const ExtremumCall& call) { run_family(device, "extremum", "run_extremum", call); }

}  // namespace pool

POOL_EXPORT void set_builder(pool::Builder builder) { pool::builder = builder; }
POOL_EXPORT void set_planning(bool planning) { pool::planning = planning; }
