// Calls an op of ops.h through torch's dispatcher: POOL_OP(max_pool)(input, window, output_size).
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "ops/ops.h"

#define POOL_OP(op)                                                                                          \
  ([]() -> const auto& {                                                                                     \
    static const auto handle =                                                                               \
        c10::Dispatcher::singleton().findSchemaOrThrow("poolkernels::" #op, "").typed<decltype(pool::op)>(); \
    return handle;                                                                                           \
  }().call)
