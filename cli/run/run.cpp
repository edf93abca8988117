#include <algorithm>
#include <backplane/abi/path.hpp>
#include <backplane/nn.hpp>
#include <chrono>
#include <cinttypes>
#include <cstdio>

#include "command.hpp"
#include "file_bytes.hpp"
#include "inputs.hpp"
#include "labels.hpp"
#include "npy.hpp"
#include "prepared.hpp"
#include "steps.hpp"
#include "summary.hpp"
#include "text.hpp"

namespace backplane::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::int64_t max_ranked_rows = 8;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void print_field(const char* field, const std::string& text) {
  std::printf("%-7s %s\n", field, printable(text).c_str());
}

void require_all(const std::vector<Port>& ports, const std::vector<Input>& inputs) {
  std::vector<Port> missing;
  for (const Port& port : ports) {
    if (std::ranges::count(inputs, port.name, &Input::name) == 0) missing.push_back(port);
  }
  if (!missing.empty()) {
    fail(BP_INVALID_ARGUMENT, "the model needs ", list_ports(missing), "; give ",
         missing.size() == 1 ? "it" : "each", " with --input [NAME=]FILE");
  }
}

/// With no files, the declared types, in which every free extent is 1.
std::vector<Argument> arguments_for(const std::vector<Port>& ports,
                                    const std::vector<Input>& inputs) {
  std::vector<Argument> arguments;
  for (const Input& input : inputs) {
    arguments.emplace_back(input.tensor.type, input.tensor.bytes.data(), input.tensor.bytes.size());
  }
  for (const Port& port : Span<const Port>(ports).subspan(inputs.size())) {
    TensorType type{port.element, port.shape.value_or(Shape{})};
    for (std::int64_t& extent : type.shape) extent = extent < 0 ? 1 : extent;
    arguments.emplace_back(type);
  }
  return arguments;
}

Call prepare(const Session& session, const Queue& queue, const std::vector<Input>& inputs) try {
  return session.prepare(queue, arguments_for(session.inputs(), inputs));
} catch (const Error& error) {
  if (inputs.size() == session.inputs().size()) throw;
  fail(error.status(), error.what(), "\nWithout --input, each free extent of ",
       list_ports(session.inputs()), " was taken as 1; give inputs if the model needs more");
}

/// Puts the inputs on the device, and makes room there for the call's outputs.
void bind_call(const Call& call, const std::vector<Input>& inputs, Prepared& prepared) {
  for (const Input& input : inputs) {
    prepared.add_input(input.tensor.bytes.data(), input.tensor.bytes.size());
  }
  for (const TensorType& type : call.output_types()) prepared.add_output(type);
  prepared.run = [&call](Bindings reads, Bindings writes) { return call.run(reads, writes); };
}

void make_directory(const std::string& directory) {
  std::error_code error;
  std::filesystem::create_directories(to_path(directory), error);
  if (error) fail(BP_BAD_FILE, "cannot make the directory '", directory, "': ", error.message());
}

std::string output_path(const std::string& directory, std::size_t index) {
  return to_utf8(to_path(directory) / concat("output_", index, ".npy"));
}

void write_outputs(const std::string& directory, const std::vector<HostTensor>& outputs) {
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const std::string path = output_path(directory, index);
    const auto write = [&path](const HostTensor& tensor) {
      write_bytes(path, {npy_header(tensor.type), tensor.view()});
    };
    if (outputs[index].type.element == BP_BF16) {
      write(convert(outputs[index], BP_F32));
      note(concat("wrote '", path, "' as float32, since NumPy has no bfloat16"));
    } else {
      write(outputs[index]);
    }
    print_field("wrote", path);
  }
}

class Run final : public Command {
 public:
  std::vector<Parameter> parameters() override {
    return {
        {"model", &model_path_, "MODEL", "An ONNX file", true},
        {"--input", &input_words_, "[NAME=]FILE", "A .npy or .pb tensor, or a picture; repeatable"},
        {"--output-dir", &output_directory_, "DIR",
         "Write each output there as output_<index>.npy"},
        {"--labels", &labels_path_, "FILE", "The names of the classes, one on each line"},
        {"--explain", &explain_, "", "Show where each node runs, and why"},
        {"--no-fallback", &no_fallback_, "", "Fail if the device declines a node"},
        {"--profile", &profile_path_, "FILE", "Write a trace of one run, for Perfetto"},
    };
  }

  int run(const SharedOptions& shared) override {
    Model model = Model::load(model_path_);
    const std::vector<Port> ports = model.inputs();
    const Inputs inputs = read_inputs(ports, input_words_);
    const bool only_explains = explain_ && !ports.empty() && input_words_.empty() &&
                               output_directory_.empty() && profile_path_.empty();
    if (!only_explains) require_all(ports, inputs.tensors);
    protect_sources(inputs.tensors, model.outputs().size());
    labels_ = labels_path_.empty() ? labels_in(model) : read_labels(labels_path_);

    const Runtime runtime(shared.runtime);
    const Device device = runtime.open(shared.device, shared.device_options);
    Prepared prepared(device);
    Clock::time_point start = Clock::now();
    const Session session(device, model,
                          {.precision = shared.precision, .fallback = !no_fallback_});
    model.reset();
    const Call call = prepare(session, prepared.queue(), inputs.tensors);
    const double preparing = milliseconds_since(start);
    check_labels(call.output_types());

    if (only_explains) {
      print_device(device, call);
      for (const Port& port : ports) print_field("input", port.name + ": " + declared_type(port));
      for (const Port& port : session.outputs()) {
        print_field("output", port.name + ": " + declared_type(port));
      }
      note("nothing ran, since no --input was given; free extents were taken as 1");
      return 0;
    }

    if (!output_directory_.empty()) make_directory(output_directory_);
    bind_call(call, inputs.tensors, prepared);
    start = Clock::now();
    prepared();
    const std::vector<HostTensor> outputs = prepared.results();
    const double running = milliseconds_since(start);

    for (const std::string& text : inputs.notes) note(text);
    print_device(device, call);
    print_tensors(inputs.tensors, session.outputs(), outputs);
    std::printf("time    %.1f ms to prepare, %.1f ms for the first run\n", preparing, running);
    if (!output_directory_.empty()) write_outputs(output_directory_, outputs);
    if (!profile_path_.empty()) {
      write_bytes(profile_path_, {trace_json(call.profile(prepared.inputs(), prepared.outputs()))});
      print_field("wrote", profile_path_);
    }
    return 0;
  }

 private:
  void protect_sources(const std::vector<Input>& inputs, std::size_t output_count) const {
    std::vector<std::string> sources{model_path_, labels_path_};
    for (const Input& input : inputs) sources.push_back(input.path);
    std::vector<std::string> targets{profile_path_};
    for (std::size_t index = 0; index < output_count && !output_directory_.empty(); ++index) {
      targets.push_back(output_path(output_directory_, index));
    }
    for (const std::string& target : targets) {
      for (const std::string& source : sources) {
        if (std::error_code missing;
            !std::filesystem::equivalent(to_path(target), to_path(source), missing))
          continue;
        throw UsageError(concat("'", target, "' is read by this run, and would be overwritten; ",
                                "choose another --output-dir or --profile"));
      }
    }
  }

  bool is_labelled(const TensorType& type) const {
    return !labels_.empty() && class_count(type) == std::ssize(labels_);
  }

  void check_labels(const std::vector<TensorType>& types) {
    if (labels_.empty()) return;
    std::string found;
    for (const TensorType& type : types) {
      if (is_labelled(type)) return;
      found += concat(found.empty() ? "" : ", ", type);
    }
    // A model's own labels may be those of something other than classes.
    if (labels_path_.empty()) return labels_.clear();
    fail(BP_INVALID_ARGUMENT, "'", labels_path_, "' has ", labels_.size(),
         labels_.size() == 1 ? " label" : " labels", ", but the model gives ", found,
         "; the file needs one line for each class, and no heading");
  }

  void print_device(const Device& device, const Call& call) const {
    const bp_device_info info = device.info();
    print_field("device", concat(info.id, " (", info.name, ")"));
    const std::vector<Step> steps = call.explain();
    const auto elsewhere =
        std::ranges::count_if(steps, [&info](const Step& step) { return step.device != info.id; });
    if (explain_) {
      const std::string passed_over = device.passed_over();
      if (!passed_over.empty())
        std::printf("passed over\n%s\n", printable_lines(passed_over).c_str());
      std::printf("steps   %zu, of which %td fall back\n%s", steps.size(), elsewhere,
                  placement_table(steps).c_str());
    } else if (elsewhere > 0) {
      note(concat(info.id, " declined ", elsewhere, " of ", steps.size(),
                  " steps, which ran on another device; --explain says why"));
    }
  }

  void print_tensors(const std::vector<Input>& inputs, const std::vector<Port>& ports,
                     const std::vector<HostTensor>& outputs) const {
    bool has_picture = false;
    for (const Input& input : inputs) {
      print_field("input", concat(input.name, ": ", input.tensor.type, " from ", input.path));
      if (input.preparation.empty()) continue;
      print_field("", input.preparation);
      has_picture = true;
    }
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      const HostTensor& output = outputs[index];
      print_field("output",
                  concat(ports[index].name, ": ", output.type, "  ", describe_values(output)));
      const bool first_scores = index == 0 && class_count(output.type) > 0;
      if (labels_.empty() ? first_scores : is_labelled(output.type)) {
        // Without a picture or labels the values may be an embedding, which has no probabilities.
        print_ranking(output, has_picture || !labels_.empty());
      }
    }
  }

  void print_ranking(const HostTensor& scores, bool with_probability) const {
    const std::int64_t rows = scores.type.count() / class_count(scores.type);
    for (std::int64_t row = 0; row < std::min(rows, max_ranked_rows); ++row) {
      std::printf("%-7s index       score%s\n", rows > 1 ? concat("row ", row).c_str() : "top 5",
                  with_probability ? "  probability" : "");
      for (const RankedClass& entry : top_classes(scores, row)) {
        std::printf("%13" PRId64 " %11.5g", entry.index, entry.score);
        if (with_probability) std::printf(" %11.2f%%", 100 * entry.probability);
        if (!labels_.empty()) {
          std::printf("  %s", printable(labels_[static_cast<std::size_t>(entry.index)]).c_str());
        }
        std::puts("");
      }
    }
    if (rows > max_ranked_rows) print_field("", concat(rows, " rows in all"));
  }

  std::string model_path_;
  std::vector<std::string> input_words_;
  std::string output_directory_;
  std::string labels_path_;
  std::string profile_path_;
  bool explain_ = false;
  bool no_fallback_ = false;
  std::vector<std::string> labels_;
};

}  // namespace

std::unique_ptr<Command> make_run() { return std::make_unique<Run>(); }

}  // namespace backplane::cli
