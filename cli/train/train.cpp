#include <backplane/abi/path.hpp>
#include <cfloat>
#include <nlohmann/json.hpp>

#include "command.hpp"
#include "text.hpp"
#include "train/arrays.hpp"
#include "train/idx.hpp"
#include "train/loop.hpp"
#include "train/pictures.hpp"
#include "train/transfer.hpp"

namespace backplane::cli {
namespace {

namespace fs = std::filesystem;

Optimizer optimizer_named(const std::string& name) {
  if (name == "adadelta") return adadelta();
  if (name == "adamw") return adamw();
  if (name == "sgd") return sgd(0.01, 0.9);
  throw UsageError("--optimizer is '" + name + "'; choose adadelta, adamw or sgd");
}

bool same_place(const std::string& a, const std::string& b) {
  return !a.empty() && fs::weakly_canonical(fs::absolute(to_path(a))) ==
                           fs::weakly_canonical(fs::absolute(to_path(b)));
}

class Train final : public Command {
  std::vector<Parameter> parameters() override {
    return {
        {"model", &model_, "MODEL", "An ONNX classifier to train (default: the built-in network)"},
        {"--data", &data_, "PATH", "A folder of pictures for each class, MNIST's files, or a .npy",
         true},
        {"--labels", &labels_, "FILE", "For a .npy of samples: another, with each one's class"},
        {"--test-share", &test_share_, "SHARE", "Held back if the data has no test (default: 0.2)"},
        {"--cut", &cut_, "TENSOR", "Where the new head goes (default: before the last layer)"},
        {"--all-layers", &all_layers_, "",
         "Train the pretrained layers too, not the new head alone"},
        {"--epochs", &epochs_, "N",
         "Passes over the data, earlier ones included (default: 10; IDX: 1)"},
        {"--output", &output_, "FILE", "The ONNX file to write (default: trained.onnx)"},
        {"--checkpoint", &checkpoint_, "FILE", "By default the output's name, with .safetensors"},
        {"--resume", &resume_, "", "Go on from the checkpoint, with its settings as the defaults"},
        {"--overwrite", &overwrite_, "", "Replace a checkpoint or output that is already there"},
        {"--batch", &batch_, "N", "Samples in each step (default: 16; IDX: 64)"},
        {"--optimizer", &optimizer_, "NAME",
         "adadelta, adamw or sgd (default: adamw to fine-tune, else adadelta)"},
        {"--rate", &rate_, "RATE", "The first epoch's learning rate (default: by the optimizer)"},
        {"--decay", &decay_, "FACTOR",
         "Multiplies the rate after each epoch (default: 0.9; IDX: 0.7)"},
        {"--seed", &seed_, "N", "Decides the first weights, the order and dropout (default: 0)"},
        {"--freeze", &frozen_, "NAME", "A weight to leave alone; * is any text; repeatable"},
        {"--train", &trained_, "NAME", "An initializer of unclear role to learn; repeatable"},
        {"--json", &json_, "", "Print the result as JSON"},
    };
  }

  int run(const SharedOptions& shared) override {
    if (model_ == "digits" && !fs::exists(model_)) model_.clear();
    check_usage();
    RunState state = first_state();
    RunFiles files(output_, checkpoint_, resume_, overwrite_, state);
    Model model = model_.empty() ? Model() : Model::load(model_);
    const Dataset data = read_data(model, state, shared);
    match_data(state, data);
    const bool has_new_head = model && (!state.cut.empty() || !has_classes_of(model, data));
    if (has_new_head) model = with_classes_of(model, data, state.cut);
    if (!resume_ && data.classes != 0)
      choose_defaults(state, static_cast<bool>(model), has_new_head);
    const TrainerOptions options{.optimizer = optimizer_named(state.optimizer),
                                 .precision = shared.precision,
                                 .seed = state.seed,
                                 .frozen = state.frozen,
                                 .trained = state.trained};
    if (state.rate == 0) state.rate = options.optimizer.rate;

    const Runtime runtime(shared.runtime);
    const Device device = runtime.open(shared.device, shared.device_options);
    Classifier classifier =
        model ? Classifier(device, model, data, options) : Classifier(device, data, options);
    model.reset();
    match_batch(state, classifier.fixed_batch());
    if (resume_) classifier.trainer().load(checkpoint_);

    std::FILE* log = json_ ? stderr : stdout;
    const std::vector<WeightInfo> weights = classifier.trainer().weights();
    introduce(state, data, device, weights, log);
    const bool is_complete = train_epochs(classifier, data, state, files, log);
    const std::string used = classifier.trainer().device().id();
    if (used != device.id())
      note(concat(device.id(), " declined part of a step, so ", used, " took over"));
    if (is_complete) {
      files.finish(classifier.trainer(), data.names, state);
      std::fprintf(log, "Wrote %s and %s\n", printable(output_).c_str(),
                   printable(checkpoint_).c_str());
    }
    if (json_) {
      nlohmann::ordered_json report = to_report(state);
      report["device"] = used;
      report["train_count"] = data.train.count();
      report["test_count"] = data.test.count();
      report["labels"] = data.names;
      for (const WeightInfo& weight : weights) {
        report["weights"].push_back({{"name", weight.name}, {"trained", weight.trainable}});
      }
      print_json(report);
    }
    if (!is_complete) {
      fail(BP_FAILED, "interrupted in epoch ", state.finished.size() + 1, " after ", state.seen,
           ' ', data.noun, "; saved the checkpoint ", checkpoint_, ", so add --resume to go on");
    }
    return 0;
  }

  void check_usage() {
    if (epochs_ == 0U || batch_ == 0U) throw UsageError("--epochs and --batch must be 1 or more");
    for (const std::optional<double>& factor : {rate_, decay_}) {
      if (factor && !(*factor > 0 && *factor <= FLT_MAX)) {
        throw UsageError("--rate and --decay must be finite, and above 0");
      }
    }
    if (test_share_ && !(*test_share_ > 0 && *test_share_ < 1)) {
      throw UsageError("--test-share must be above 0 and below 1");
    }
    if (!cut_.empty() && model_.empty()) throw UsageError("--cut needs a model");
    if (!optimizer_.empty()) optimizer_named(optimizer_);
    if (output_.empty()) throw UsageError("--output needs a file's name");
    if (checkpoint_.empty()) {
      checkpoint_ = to_utf8(to_path(output_).replace_extension(".safetensors"));
    }
    if (same_place(output_, checkpoint_) || same_place(model_, checkpoint_)) {
      throw UsageError("the checkpoint " + checkpoint_ + " would overwrite the model");
    }
  }

  RunState first_state() const {
    RunState state = resume_ ? read_run_state(checkpoint_) : RunState();
    if (resume_ && seed_.value_or(state.seed) != state.seed) {
      throw UsageError(concat("--seed cannot change within a run; this one has ", state.seed));
    }
    state.epochs = epochs_.value_or(state.epochs);
    state.batch = batch_.value_or(state.batch);
    state.rate = rate_.value_or(state.rate);
    state.decay = decay_.value_or(state.decay);
    state.seed = seed_.value_or(state.seed);
    state.test_share = test_share_.value_or(state.test_share);
    if (!cut_.empty()) state.cut = cut_;
    if (!optimizer_.empty()) state.optimizer = optimizer_;
    if (!frozen_.empty()) state.frozen = frozen_;
    if (!trained_.empty()) state.trained = trained_;
    const std::size_t begun = state.finished.size() + (state.seen > 0 ? 1 : 0);
    if (state.epochs < begun) {
      throw UsageError(concat("--epochs counts from the start, and the checkpoint has reached ",
                              "epoch ", begun));
    }
    return state;
  }

  Dataset read_data(const Model& model, const RunState& state, const SharedOptions& shared) const {
    if (!fs::exists(to_path(data_))) fail(BP_BAD_FILE, "there is no file or folder '", data_, "'");
    if (fs::is_directory(to_path(data_)) != labels_.empty()) {
      throw UsageError(
          "--data is a folder, or else a .npy of samples with their classes in --labels");
    }
    Dataset data;
    if (!labels_.empty()) {
      data = read_arrays(data_, labels_);
    } else if (has_idx_files(data_)) {
      if (!cut_.empty()) throw UsageError("--cut needs folders of pictures, or a .npy");
      data = read_idx_files(data_);
    } else {
      data =
          read_pictures(data_, model ? input_of(model) : built_in_input(), shared.runtime.threads);
    }
    if (data.test.count() == 0) {
      hold_back(data, state.test_share, state.seed);
    } else if (test_share_) {
      throw UsageError("the data has a part for testing already; leave out --test-share");
    }
    return data;
  }

  /// Folders and arrays tend to be small, and their model pretrained, which large steps would
  /// spoil.
  void choose_defaults(RunState& state, bool has_model, bool has_new_head) const {
    state.epochs = epochs_.value_or(10);
    state.batch = batch_.value_or(16);
    state.decay = decay_.value_or(0.9);
    const bool trains_only_head = has_new_head && !all_layers_ && frozen_.empty();
    if (trains_only_head) state.frozen = {"*", "!head.weight*", "!head.bias*"};
    if (!has_model || !optimizer_.empty()) return;
    state.optimizer = "adamw";
    state.rate = rate_.value_or(trains_only_head ? 1e-2 : 1e-4);
  }

  void match_data(RunState& state, const Dataset& data) const {
    const std::uint32_t own = checksum(data.train);
    if (resume_ && (state.data_checksum != own || state.seen > data.train.count())) {
      fail(BP_BAD_FILE, "the checkpoint ", checkpoint_, " comes from other training data than ",
           data_, "; to train a model further on new data, name its ONNX file");
    }
    state.data_checksum = own;
  }

  void match_batch(RunState& state, std::size_t fixed) const {
    if (fixed != 0 && batch_.value_or(fixed) != fixed) {
      fail(BP_INVALID_ARGUMENT, "the model takes only batches of ", fixed,
           "; leave out --batch, or export the model with a dynamic batch");
    }
    if (fixed != 0) state.batch = static_cast<std::uint32_t>(fixed);
    if (state.batch == 0) fail(BP_BAD_FILE, "the checkpoint ", checkpoint_, " has no batch size");
  }

  void introduce(const RunState& state, const Dataset& data, const Device& device,
                 const std::vector<WeightInfo>& weights, std::FILE* log) const {
    std::fprintf(log, "Training %s on %s: %zu %s in batches of %u, %s at rate %g\n",
                 model_.empty() ? "digits" : printable(model_).c_str(), device.id().c_str(),
                 data.train.count(), data.noun, state.batch, state.optimizer.c_str(), state.rate);
    if (data.classes != 0) {
      std::fprintf(log, "%s classes, and %zu %s to test with\n", concat(data.classes).c_str(),
                   data.test.count(), data.noun);
    }
    if (!state.frozen.empty()) {
      std::string names;
      for (const WeightInfo& weight : weights) {
        if (weight.trainable) names += (names.empty() ? "" : ", ") + weight.name;
      }
      std::fprintf(log, "Not frozen: %s\n", printable(names).c_str());
    }
    if (resume_) {
      std::fprintf(log, "Resuming after %zu epoch(s) and %zu %s\n", state.finished.size(),
                   static_cast<std::size_t>(state.seen), data.noun);
    }
    std::fflush(log);
  }

  std::string model_;
  std::string data_;
  std::string labels_;
  std::string cut_;
  std::string output_ = "trained.onnx";
  std::string checkpoint_;
  std::string optimizer_;
  std::vector<std::string> frozen_;
  std::vector<std::string> trained_;
  std::optional<std::uint32_t> epochs_;
  std::optional<std::uint32_t> batch_;
  std::optional<std::uint32_t> seed_;
  std::optional<double> rate_;
  std::optional<double> decay_;
  std::optional<double> test_share_;
  bool all_layers_ = false;
  bool resume_ = false;
  bool overwrite_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_train() { return std::make_unique<Train>(); }

}  // namespace backplane::cli
