// The few calls of the CUDA runtime that the launcher makes. torch's wheels bring that library, but not all the
// headers that cuda_runtime_api.h includes. A test holds these declarations to the real ones.
#pragma once

#include <cstddef>

struct CUkern_st;
struct CUlib_st;
struct CUstream_st;

namespace pool::cudart {

using Error = int;  // 0 is success
using Kernel = CUkern_st*;
using Library = CUlib_st*;
using Stream = CUstream_st*;

enum Attribute { kComputeCapabilityMajor = 75, kComputeCapabilityMinor = 76 };

struct Dim3 {
  unsigned x, y = 1, z = 1;
};

Error get_last_error() asm("cudaGetLastError");
const char* error_string(Error) asm("cudaGetErrorString");
Error get_device(int* device) asm("cudaGetDevice");
Error device_attribute(int* value, Attribute, int device) asm("cudaDeviceGetAttribute");
Error load_library(Library*, const char* path, int* jit_options, void** jit_values, unsigned jit_count, int* options,
                   void** values, unsigned count) asm("cudaLibraryLoadFromFile");
Error enumerate_kernels(Kernel*, unsigned count, Library) asm("cudaLibraryEnumerateKernels");
Error launch_kernel(const void* kernel, Dim3 grid, Dim3 block, void** arguments, size_t shared_bytes,
                    Stream) asm("cudaLaunchKernel");

}  // namespace pool::cudart
