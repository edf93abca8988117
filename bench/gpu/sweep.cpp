// Backplane's side of sweep.py. It reads lines of
//
//   run|train PRECISION SHAPE[,SHAPE...] FOLDER
//
// and for each times FOLDER/model.onnx and writes a line of JSON. Its argument is the device,
// which is cuda without one.
#include <backplane/train.hpp>
#include <iostream>
#include <map>

#include "caller.hpp"

namespace {

using namespace backplane;
using namespace backplane::bench;

constexpr int timed_calls = 30;

std::string time_inference(const Session& session, const std::vector<Input>& inputs,
                           const std::string& folder) {
  const Queue queue = session.device().create_queue();
  const Caller call(session, queue, inputs);
  const double median = median_milliseconds(call, timed_calls);
  const std::uint64_t peak = session.device().memory().peak;
  call.save(folder);
  return concat(R"({"first_ms":)", call.first_ms, R"(,"median_ms":)", median, R"(,"peak_bytes":)",
                peak, '}');
}

std::string time_training(const Trainer& trainer, std::vector<Input> inputs,
                          const std::string& folder) {
  inputs.push_back(read_input(folder, inputs.size(), {BP_I64, {inputs[0].type.shape[0]}}));
  const Queue queue = trainer.device().create_queue();
  std::vector<Buffer> buffers;
  std::vector<Argument> batch;
  for (const Input& input : inputs) {
    buffers.push_back(trainer.device().allocate(input.type.bytes()));
    queue.wait(queue.write(buffers.back(), input.bytes));
    batch.emplace_back(input.type, buffers.back());
  }
  const double loss = trainer.step(batch);
  const double median = median_milliseconds([&] { trainer.step(batch); }, timed_calls);
  if (const double last = trainer.step(batch); !(last < loss))
    fail(BP_FAILED, "the steps are wrong: the loss went from ", loss, " to ", last);
  std::ofstream profile(folder + "/profile.txt");
  for (const ProfileSpan& span : trainer.profile(batch))
    profile << span.duration_ns << " ns\t" << span.label << '\n';
  return concat(R"({"loss":)", loss, R"(,"median_ms":)", median, '}');
}

std::string time_case(const Runtime& runtime, const char* device_name, std::istream& line) {
  const std::map<std::string, bp_precision> precisions{{"f32", BP_PRECISION_F32},
                                                       {"tf32", BP_PRECISION_TF32},
                                                       {"f16", BP_PRECISION_F16},
                                                       {"bf16", BP_PRECISION_BF16}};
  std::string verb, name, shapes, folder;
  std::getline(line >> verb >> name >> shapes >> std::ws, folder);
  const bp_precision precision = precisions.at(name);
  const Device device = runtime.open(device_name);
  const Model model = Model::load(folder + "/model.onnx");
  std::vector<Input> inputs;
  std::istringstream list(shapes);
  for (const Port& port : model.inputs()) {
    std::string shape;
    std::getline(list, shape, ',');
    inputs.push_back(read_input(folder, inputs.size(), {port.element, parse_shape(shape)}));
  }
  if (verb == "train") {
    return time_training(Trainer(device, model, {.optimizer = adamw(1e-4), .precision = precision}),
                         inputs, folder);
  }
  return time_inference(Session(device, model, {.precision = precision, .fallback = false}), inputs,
                        folder);
}

}  // namespace

int main(int argc, char** argv) {
  std::string text;
  try {
    const Runtime runtime;
    while (std::getline(std::cin, text)) {
      std::istringstream line(text);
      std::cout << time_case(runtime, argc > 1 ? argv[1] : "cuda", line) << '\n' << std::flush;
    }
  } catch (const std::exception& error) {
    std::cerr << text << ": " << error.what() << '\n';
    return 1;
  }
}
