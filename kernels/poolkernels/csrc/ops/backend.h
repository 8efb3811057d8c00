// Hands a checked call to the kernels of its tensors' device, building and loading them on first use.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <optional>

#include "core/call.h"

namespace pool {

// Empty for a dtype that no kernel takes.
std::optional<ElementType> element_type(c10::ScalarType dtype);

void run_on(c10::Device device, const PoolCall& call);
void run_on(c10::Device device, const ExtremumCall& call);

// While it is set, this thread's meta tensors go to the CUDA launch code, which only notes its kernels.
bool is_planning();

}  // namespace pool
