// Loads kernels and launches them with torch's own CUDA runtime. The tests replace this file with an emulator.
#include <stdexcept>

#include "core/found_once.h"
#include "cuda/launch.h"
#include "cuda/runtime_api.h"

namespace pool {
namespace {

void check(cudart::Error status, const Launch& launch) {
  if (status == 0) return;
  cudart::get_last_error();  // Or torch would report it again, as its own.
  throw std::runtime_error(std::string("CUDA error: ") + cudart::error_string(status) + ", in poolkernels' " +
                           launch.kernel);
}

// The kernel is compiled for exactly this device's architecture.
cudart::Kernel load(Host& host, const Launch& launch, int device) {
  int major = 0, minor = 0;
  check(cudart::device_attribute(&major, cudart::kComputeCapabilityMajor, device), launch);
  check(cudart::device_attribute(&minor, cudart::kComputeCapabilityMinor, device), launch);
  const std::string target = std::string("kernel ") + launch.source + " sm_" + std::to_string(major * 10 + minor);
  const char* path = host.build(target.c_str(), launch.kernel.c_str());
  cudart::Library library;
  cudart::Kernel kernel;
  check(cudart::load_library(&library, path, nullptr, nullptr, 0, nullptr, nullptr, 0), launch);
  check(cudart::enumerate_kernels(&kernel, 1, library), launch);
  return kernel;
}

}  // namespace

void start(Host& host, const Launch& launch, const void* params) {
  if (launch.blocks > INT32_MAX) throw std::runtime_error("the tensor needs more than 2^31 blocks of " + launch.kernel);
  int device = 0;
  check(cudart::get_device(&device), launch);
  const auto kernel = found_once(std::pair(device, launch.kernel), [&] { return load(host, launch, device); });
  void* arguments[] = {const_cast<void*>(params)};
  check(cudart::launch_kernel(kernel, {unsigned(launch.blocks), unsigned(launch.parts)}, {unsigned(launch.threads)},
                              arguments, 0, static_cast<cudart::Stream>(host.stream())),
        launch);
}

}  // namespace pool
