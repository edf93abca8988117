#pragma once

#include <backplane/host/plan.h>

#include <backplane/abi/span.hpp>
#include <backplane/host/handle.hpp>
#include <vector>

namespace backplane {

using Bindings = Span<const bp_binding>;

struct ProfileSpan {
  std::string label;
  std::uint32_t node;
  std::uint64_t start_ns;
  std::uint64_t duration_ns;
};

class Plan : public Handle {
 public:
  using Handle::Handle;

  bp_ticket run(Bindings inputs, Bindings outputs) const {
    return detail::get<bp_ticket>(bp_plan_run, handle(), inputs.data(), detail::count_of(inputs),
                                  outputs.data(), detail::count_of(outputs));
  }

  std::vector<ProfileSpan> profile(Bindings inputs, Bindings outputs) const {
    std::vector<ProfileSpan> spans;
    // The core turns an exception from the callback into a status.
    const auto collect = [](void* user, const bp_profile_span* span) {
      static_cast<std::vector<ProfileSpan>*>(user)->push_back(
          {span->label, span->node, span->start_ns, span->duration_ns});
    };
    check(bp_plan_profile(handle(), inputs.data(), detail::count_of(inputs), outputs.data(),
                          detail::count_of(outputs), collect, &spans));
    return spans;
  }

  std::uint64_t scratch_bytes() const {
    return detail::get<std::uint64_t>(bp_plan_get_scratch, handle());
  }
};

}  // namespace backplane
