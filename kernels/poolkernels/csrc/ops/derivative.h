// Ties results into autograd's graph. A plain Node, unlike torch::autograd::Function, also works under
// torch.func and beside forward mode.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <algorithm>

#include "ops/dispatch.h"

namespace pool {

using Tensors = std::vector<Tensor>;

class Derivative final : public torch::autograd::Node {
 public:
  // From the results' gradients, of which at least one is defined, to the inputs'.
  using Rule = std::function<Tensors(const Tensors& gradients, const Tensors& saved, const Node& node)>;

  Derivative(const char* name, const Tensors& saved, Rule rule) : name_(name), rule_(std::move(rule)) {
    for (const Tensor& tensor : saved) saved_.emplace_back(tensor, /*is_output=*/false);
  }

  std::string name() const override { return name_; }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    for (auto& variable : saved_) variable.reset_data();
  }

 private:
  Tensors apply(Tensors&& gradients) override {
    if (std::ranges::none_of(gradients, &Tensor::defined)) return Tensors(num_outputs());
    Tensors saved;
    {
      const std::lock_guard lock(mutex_);
      for (const auto& variable : saved_) saved.push_back(variable.unpack());
    }
    return rule_(gradients, saved, *this);
  }

  const char* name_;
  std::vector<torch::autograd::SavedVariable> saved_;
  Rule rule_;
};

// torch 2.11 holds nodes in a shared_ptr, and 2.13 in an intrusive_ptr.
template <class Made = Derivative>
auto make_derivative(const char* name, const Tensors& saved, Derivative::Rule rule) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Made>) return c10::make_intrusive<Made>(name, saved, rule);
  else return std::shared_ptr<Made>(new Made(name, saved, rule), [](Made* node) { deleteNode(node); });
}

inline void attach(const char* name, const Tensors& inputs, const Tensors& results, const Tensors& saved,
                   Derivative::Rule rule) {
  const auto node = make_derivative(name, saved, std::move(rule));
  node->set_next_edges(torch::autograd::collect_next_edges(inputs));
  for (const Tensor& result : results) torch::autograd::set_history(result, node);
}

using torch::autograd::compute_requires_grad;

inline const Tensor& tangent(const Tensor& tensor) { return tensor._fw_grad(/*level=*/0); }

inline void set_tangent(const Tensor& tensor, const Tensor& tangent) {
  tensor._set_fw_grad(tangent, /*level=*/0, /*is_inplace_op=*/false);
}

template <class Call>
auto below_autograd(Call call) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return call();
}

}  // namespace pool
