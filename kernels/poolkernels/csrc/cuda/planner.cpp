// Stands in for runtime.cpp where there may be no GPU: notes each kernel that a call would launch.
#include "cuda/launch.h"

namespace {
thread_local std::string planned;
}

void pool::start(Host&, const Launch& launch, const void*) {
  planned += std::string(launch.source) + ' ' + launch.kernel + '\n';
}

// This thread's launches since it last asked: a source file and a kernel on each line.
POOL_EXPORT const char* take_planned() {
  thread_local std::string taken;
  taken.clear();
  taken.swap(planned);
  return taken.c_str();
}
