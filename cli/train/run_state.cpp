#include "train/run_state.hpp"

#include <backplane/abi/path.hpp>
#include <nlohmann/json.hpp>

#include "train/run_files.hpp"

namespace backplane::cli {
namespace {

using Json = nlohmann::ordered_json;

/// Calls `visit` with the name and a reference to each field, so that both directions agree.
void fields_of(auto& epoch, auto visit) requires requires { epoch.test_loss; }
{
  visit("loss", epoch.loss);
  visit("test_loss", epoch.test_loss);
  visit("test_accuracy", epoch.test_accuracy);
  visit("seconds", epoch.seconds);
}

void fields_of(auto& state, auto visit) requires requires { state.finished; }
{
  visit("epochs", state.epochs);
  visit("batch", state.batch);
  visit("optimizer", state.optimizer);
  visit("rate", state.rate);
  visit("decay", state.decay);
  visit("seed", state.seed);
  visit("frozen", state.frozen);
  visit("trained", state.trained);
  visit("test_share", state.test_share);
  visit("cut", state.cut);
  visit("data_checksum", state.data_checksum);
  visit("output_fingerprint", state.output_fingerprint);
  visit("seen", state.seen);
  visit("loss_sum", state.loss_sum);
  visit("seconds", state.seconds);
}

Json as_json(const auto& object) {
  Json json;
  fields_of(object, [&](const char* name, const auto& value) { json[name] = value; });
  return json;
}

void read_into(auto& object, const Json& json) {
  fields_of(object, [&](const char* name, auto& value) { json.at(name).get_to(value); });
}

Json epochs_of(const RunState& state) {
  Json epochs = Json::array();
  for (const EpochResult& epoch : state.finished) epochs.push_back(as_json(epoch));
  return epochs;
}

}  // namespace

std::string to_note(const RunState& state) {
  Json note = as_json(state);
  note["finished"] = epochs_of(state);
  return note.dump();
}

RunState read_run_state(const std::string& checkpoint) try {
  Json note = Json::parse(checkpoint_note(checkpoint));
  // A note of release 1.0 lacks these. Its model is the file of the same name.
  note.emplace("trained", Json::array());
  note.emplace("test_share", RunState().test_share);
  note.emplace("cut", "");
  if (!note.contains("output_fingerprint")) {
    note["output_fingerprint"] =
        fingerprint(to_utf8(to_path(checkpoint).replace_extension(".onnx")));
  }
  RunState state;
  read_into(state, note);
  for (const Json& epoch : note.at("finished")) read_into(state.finished.emplace_back(), epoch);
  return state;
} catch (const Json::exception&) {
  fail(BP_BAD_FILE, "the checkpoint ", checkpoint, " was not written by this command, and so ",
       "does not say where in the data it stopped");
}

Json to_report(const RunState& state) { return {{"schema", 1}, {"epochs", epochs_of(state)}}; }

}  // namespace backplane::cli
