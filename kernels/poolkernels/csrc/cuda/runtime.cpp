// Loads kernels and launches them with the CUDA runtime. The tests replace this file with an emulator.
#include <cuda_runtime_api.h>

#include <map>
#include <mutex>
#include <stdexcept>
#include <unordered_map>

#include "cuda/launch.h"

namespace pool {
namespace {

void check(cudaError_t status, const Launch& launch) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status) + ", in poolkernels' " +
                           launch.kernel);
}

// The kernel is compiled for exactly this device's architecture.
cudaKernel_t load(Host& host, const Launch& launch, int device) {
  int major = 0, minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device), launch);
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device), launch);
  const std::string target = std::string("kernel ") + launch.source + " sm_" + std::to_string(major * 10 + minor);
  const std::string path = host.build(target.c_str(), launch.kernel.c_str());

  // Locked only now: the builder waits for Python's lock, whose holder may be waiting here.
  static std::mutex mutex;
  static std::map<std::string, cudaKernel_t> loaded;
  const std::lock_guard lock(mutex);
  cudaKernel_t& kernel = loaded[path];
  if (!kernel) {
    cudaLibrary_t library;
    check(cudaLibraryLoadFromFile(&library, path.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0), launch);
    check(cudaLibraryEnumerateKernels(&kernel, 1, library), launch);
  }
  return kernel;
}

}  // namespace

void start(Host& host, const Launch& launch, const void* params) {
  if (launch.blocks > INT32_MAX) throw std::runtime_error("the tensor needs more than 2^31 blocks of " + launch.kernel);
  int device = 0;
  check(cudaGetDevice(&device), launch);
  thread_local std::map<int, std::unordered_map<std::string, cudaKernel_t>> kernels;
  cudaKernel_t& kernel = kernels[device][launch.kernel];
  if (!kernel) kernel = load(host, launch, device);
  void* arguments[] = {const_cast<void*>(params)};
  check(cudaLaunchKernel(kernel, dim3(unsigned(launch.blocks), launch.parts), dim3(launch.threads), arguments, 0,
                         static_cast<cudaStream_t>(host.stream())),
        launch);
}

}  // namespace pool
