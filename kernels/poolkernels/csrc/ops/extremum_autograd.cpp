// Derivatives of maximum and minimum. Splitting a gradient between the inputs and merging their tangents
// are each other's transpose, which gives all orders and forward mode.
#include "ops/broadcast_sum.h"

namespace pool {
namespace {

// One of the two may be undefined.
Tensor merge(const Tensor& from_a, const Tensor& from_b, const Tensor& a, const Tensor& b, bool minimum) {
  const auto share = [&](const Tensor& from, bool is_a) {
    const auto [to_a, to_b] = POOL_OP(extremum_backward)(from, a, b, minimum, is_a, !is_a);
    return is_a ? to_a : to_b;
  };
  if (from_a.defined() && from_b.defined()) return share(from_a, true).add(share(from_b, false));
  return from_a.defined() ? share(from_a, true) : share(from_b, false);
}

Tensor tracked_extremum(const Tensor& a, const Tensor& b, bool minimum) {
  Tensor result = below_autograd([&] { return POOL_OP(extremum)(a, b, minimum); });
  if (compute_requires_grad(a, b)) {
    attach(minimum ? "PoolkernelsMinimumBackward" : "PoolkernelsMaximumBackward", {a, b}, {result}, {a, b},
           [minimum](const Tensors& gradients, const Tensors& saved, const torch::autograd::Node& node) {
             const bool for_a = node.task_should_compute_output(0), for_b = node.task_should_compute_output(1);
             if (!for_a && !for_b) return Tensors(2);
             const auto [to_a, to_b] =
                 POOL_OP(extremum_backward)(gradients[0], saved[0], saved[1], minimum, for_a, for_b);
             return Tensors{for_a ? broadcast_sum(to_a, saved[0].sym_sizes()) : Tensor(),
                            for_b ? broadcast_sum(to_b, saved[1].sym_sizes()) : Tensor()};
           });
  }
  if (tangent(a).defined() || tangent(b).defined()) {
    set_tangent(result, merge(tangent(a), tangent(b), a.detach(), b.detach(), minimum));
  }
  return result;
}

std::tuple<Tensor, Tensor> tracked_extremum_backward(const Tensor& gradient, const Tensor& a, const Tensor& b,
                                                     bool minimum, bool for_a, bool for_b) {
  const auto [to_a, to_b] =
      below_autograd([&] { return POOL_OP(extremum_backward)(gradient, a, b, minimum, for_a, for_b); });
  if (compute_requires_grad(gradient)) {
    const c10::SymDimVector shape(gradient.sym_sizes());
    attach("PoolkernelsExtremumDoubleBackward", {gradient}, {to_a, to_b}, {a, b},
           [=](const Tensors& from, const Tensors& saved, const auto&) {
             const Tensor from_a = for_a ? from[0] : Tensor(), from_b = for_b ? from[1] : Tensor();
             if (!from_a.defined() && !from_b.defined()) return Tensors(1);
             return Tensors{broadcast_sum(merge(from_a, from_b, saved[0], saved[1], minimum), shape)};
           });
  }
  if (tangent(gradient).defined()) {
    const auto [tangent_a, tangent_b] = POOL_OP(extremum_backward)(tangent(gradient), a, b, minimum, for_a, for_b);
    set_tangent(to_a, tangent_a);
    set_tangent(to_b, tangent_b);
  }
  return {to_a, to_b};
}

void tracked_extremum_out(const Tensor& a, const Tensor& b, bool minimum, const Tensor& out) {
  const bool has_tangent = tangent(a).defined() || tangent(b).defined() || tangent(out).defined();
  TORCH_CHECK(!compute_requires_grad(a, b, out) && !has_tangent,
              "out= does not support automatic differentiation, but a tensor requires grad");
  const at::AutoDispatchBelowAutograd guard;
  POOL_OP(extremum_out)(a, b, minimum, out);
}

// Tells autograd that a tensor it may have saved was overwritten.
void versioned_extremum_out(const Tensor& a, const Tensor& b, bool minimum, const Tensor& out) {
  below_autograd([&] { POOL_OP(extremum_out)(a, b, minimum, out); });
  torch::autograd::impl::bump_version(out);
}

// torch's own fallback for lazily negated or conjugated tensors crashes on an op that does not return its out.
void resolved_extremum_out(const Tensor& a, const Tensor& b, bool minimum, const Tensor& out) {
  const Tensor plain = out.resolve_neg();
  POOL_OP(extremum_out)(a.resolve_neg(), b.resolve_neg(), minimum, plain);
  if (out.is_neg()) out.copy_(plain);
}

}  // namespace

TORCH_LIBRARY_IMPL(poolkernels, Autograd, library) {
  library.impl("extremum", &tracked_extremum);
  library.impl("extremum_backward", &tracked_extremum_backward);
  library.impl("extremum_out", &tracked_extremum_out);
}

TORCH_LIBRARY_IMPL(poolkernels, ADInplaceOrView, library) { library.impl("extremum_out", &versioned_extremum_out); }
TORCH_LIBRARY_IMPL(poolkernels, Negative, library) { library.impl("extremum_out", &resolved_extremum_out); }
// Only complex tensors are conjugated, and the op refuses those.
TORCH_LIBRARY_IMPL(poolkernels, Conjugate, library) {
  library.impl("extremum_out", torch::CppFunction::makeFallthrough());
}

}  // namespace pool
