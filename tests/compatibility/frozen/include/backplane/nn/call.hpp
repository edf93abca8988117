#pragma once

#include <backplane/nn/call.h>

#include <backplane/abi/tensor_type.hpp>
#include <backplane/host/plan.hpp>
#include <string>
#include <vector>

namespace backplane {

/// See bp_step.
struct Step {
  std::string node;
  std::string node_type;
  std::string label;
  std::string device;
  std::string reason;
  std::uint64_t flops = 0;
  std::uint64_t start_ns = 0;
  std::uint64_t duration_ns = 0;
};

/// A model prepared for fixed shapes on one queue, by Session::prepare.
class Call : public Handle {
 public:
  using Handle::Handle;

  std::vector<TensorType> output_types() const {
    std::vector<bp_tensor_type> plain(
        detail::get<std::uint32_t>(bp_call_list_output_types, handle(), nullptr, 0U));
    detail::get<std::uint32_t>(bp_call_list_output_types, handle(), plain.data(),
                               detail::count_of(plain));
    std::vector<TensorType> types;
    for (const bp_tensor_type& type : plain) types.push_back(TensorType::from(type));
    return types;
  }

  /// The inputs go in the model's order.
  bp_ticket run(Bindings inputs, Bindings outputs) const {
    return detail::get<bp_ticket>(bp_call_run, handle(), inputs.data(), detail::count_of(inputs),
                                  outputs.data(), detail::count_of(outputs));
  }

  std::vector<Step> explain() const {
    std::vector<Step> steps;
    check(bp_call_explain(handle(), collect, &steps));
    return steps;
  }

  std::vector<Step> profile(Bindings inputs, Bindings outputs) const {
    std::vector<Step> steps;
    check(bp_call_profile(handle(), inputs.data(), detail::count_of(inputs), outputs.data(),
                          detail::count_of(outputs), collect, &steps));
    return steps;
  }

 private:
  // The library turns an exception from the callback into a status.
  static void collect(void* steps, const bp_step* step) {
    static_cast<std::vector<Step>*>(steps)->push_back({step->node, step->node_type, step->label,
                                                       step->device, step->reason, step->flops,
                                                       step->start_ns, step->duration_ns});
  }
};

}  // namespace backplane
