#include "session/session.hpp"

#include "api/results.hpp"

using namespace backplane;
using namespace backplane::nn;

namespace {

std::vector<Result> publish_outputs(std::vector<Output> outputs) {
  std::vector<Result> results;
  results.reserve(outputs.size());
  for (Output& output : outputs) {
    bp_handle owner =
        output.tensor ? publish_tensor(output.tensor).detach() : output.buffer.detach();
    if (output.items) {
      owner = publish(0, std::make_unique<SequenceObject>(
                             SequenceObject{publish_outputs(std::move(*output.items))}));
    }
    results.emplace_back(bp_result{output.type.to_c(), owner, output.tensor.data()});
  }
  return results;
}

}  // namespace

bp_status bp_session_create(bp_device device, bp_model model, const bp_session_options* options,
                            bp_session* session) {
  return guarded_create(session, [&] {
    return publish(device, std::make_unique<SessionObject>(
                               duplicate<Device>(device), Entered<ModelObject>(model)->network,
                               read_sized(options, BP_SESSION_NO_FALLBACK | BP_SESSION_RECOVER)));
  });
}

bp_status bp_session_get_device(bp_session session, bp_device* device) {
  return guarded_create(device, [&] {
    const Entered<SessionObject> entered(session);
    return duplicate<Device>(entered->deployment()->devices.primary().device.handle()).detach();
  });
}

bp_status bp_session_run(bp_session session, const bp_argument* arguments, uint32_t argument_count,
                         const bp_run_options* options, bp_result* results, uint32_t result_count) {
  return guarded([&] {
    std::ranges::fill(required_array(results, result_count, "results"), bp_result{});
    const bp_run_options chosen = read_run_options(options);
    const Entered<SessionObject> entered(session);
    const Request request(entered->network(),
                          required_array(arguments, argument_count, "arguments"), chosen);
    if (result_count != request.outputs.size()) {
      fail(BP_INVALID_ARGUMENT, "the run has ", request.outputs.size(), " results, not ",
           result_count);
    }
    std::vector<Result> owned = publish_outputs(entered->run(request, chosen));
    for (std::size_t i = 0; i < owned.size(); ++i) results[i] = detach(owned[i]);
  });
}

bp_status bp_session_plan(bp_session session, const bp_argument* arguments, uint32_t argument_count,
                          const bp_run_options* options) {
  return guarded([&] {
    const Entered<SessionObject> entered(session);
    entered->plan(Request(entered->network(),
                          required_array(arguments, argument_count, "arguments"),
                          read_run_options(options)));
  });
}

bp_status bp_session_preload(bp_session session) {
  return guarded([&] { Entered<SessionObject>(session)->preload(); });
}

bp_status bp_session_cancel(bp_session session) {
  return guarded([&] { Entered<SessionObject>(session)->cancel(); });
}

bp_status bp_session_trim(bp_session session) {
  return guarded([&] { Entered<SessionObject>(session)->trim(); });
}
