// Registers the ops with torch.
#include "ops/ops.h"

namespace pool {

TORCH_LIBRARY(poolkernels, library) {
  const auto define = [&](const std::string& name, const char* signature, auto function) {
    library.def((name + signature).c_str(), {at::Tag::pt2_compliant_tag});
    // These cover every device and layout, so that `check_supported` can say what is wrong with one.
    using Key = c10::DispatchKey;
    for (const Key key : {Key::CompositeExplicitAutograd, Key::Meta, Key::NestedTensorCPU, Key::NestedTensorCUDA}) {
      library.impl(name.c_str(), torch::dispatch(key, function));
    }
  };
  define("max_pool", "(Tensor input, int[] window, SymInt[] output_size) -> Tensor", &max_pool);
  define("max_pool_with_positions",
         "(Tensor input, int[] window, SymInt[] output_size, bool indices) -> (Tensor, Tensor)",
         &max_pool_with_positions);
  define("max_pool_backward",
         "(Tensor gradient, Tensor positions, int[] window, SymInt[] output_size, SymInt[] input_size, "
         "bool channels_last) -> Tensor",
         &max_pool_backward);
  define("max_pool_gather", "(Tensor input, Tensor positions, int[] window, SymInt[] output_size) -> Tensor",
         &max_pool_gather);
  define("avg_pool",
         "(Tensor input, int[] window, SymInt[] output_size, bool include_padding, int? divisor) -> Tensor", &avg_pool);
  define("avg_pool_backward",
         "(Tensor gradient, int[] window, SymInt[] output_size, bool include_padding, int? divisor, "
         "SymInt[] input_size, bool channels_last) -> Tensor",
         &avg_pool_backward);
  define("extremum", "(Tensor a, Tensor b, bool minimum) -> Tensor", &extremum);
  define("extremum_out", "(Tensor a, Tensor b, bool minimum, Tensor(a!) out) -> ()", &extremum_out);
  define("extremum_backward",
         "(Tensor gradient, Tensor a, Tensor b, bool minimum, bool for_a, bool for_b) -> (Tensor, Tensor)",
         &extremum_backward);
}

}  // namespace pool
