#include "train/batch.hpp"

#include <algorithm>
#include <backplane/host/boundary.hpp>

#include "ir/tensor.hpp"
#include "session/request.hpp"

namespace backplane::train {
namespace {

TensorType checked_type(const bp_argument& argument, std::size_t position) {
  if (argument.type.rank > BP_MAX_RANK || argument.type.element == 0) {
    fail(BP_INVALID_ARGUMENT, "tensor ", position, " of the batch has no valid type");
  }
  core::known_element(argument.type.element);
  const TensorType type = TensorType::from(argument.type);
  if (nn::checked_count(type.shape) == 0) {
    fail(BP_INVALID_ARGUMENT, "tensor ", position, " of the batch is empty: ", type);
  }
  const std::uint64_t bytes = argument.data == nullptr ? 0 : argument.bytes;
  if (argument.place.buffer == 0 && bytes != type.bytes()) {
    fail(BP_INVALID_ARGUMENT, "tensor ", position, " of the batch is ", type, ", which takes ",
         type.bytes(), " bytes, but has ", bytes);
  }
  return type;
}

}  // namespace

Batch::Batch(Span<const bp_argument> arguments, const std::vector<std::string>& input_names,
             bool has_target)
    : arguments_(input_names.size() + (has_target ? 1 : 0)) {
  if (arguments.size() != arguments_.size()) {
    fail(BP_INVALID_ARGUMENT, "a batch is the network's ", input_names.size(), " input(s)",
         has_target ? " and then the target" : "", ", but this one has ", arguments.size(),
         " tensor(s)");
  }
  for (const bp_argument& argument : arguments) {
    if (!nn::is_named(argument)) continue;
    const auto position = static_cast<std::size_t>(
        std::find(input_names.begin(), input_names.end(), argument.name) - input_names.begin());
    if (position == input_names.size() || arguments_[position] != nullptr) {
      fail(BP_INVALID_ARGUMENT, "the network has no input '", argument.name,
           "', or it is given twice; the target goes without a name");
    }
    arguments_[position] = &argument;
  }
  for (const bp_argument& argument : arguments) {
    if (!nn::is_named(argument))
      *std::find(arguments_.begin(), arguments_.end(), nullptr) = &argument;
  }
  for (const bp_argument* argument : arguments_) {
    types_.push_back(checked_type(*argument, types_.size()));
  }
}

void Batch::check_labels(std::int64_t classes) const {
  if (arguments_.back()->place.buffer != 0) return;
  for (const std::int64_t label : nn::Tensor(types_.back(), arguments_.back()->data).integers()) {
    if (label >= classes) {
      fail(BP_INVALID_ARGUMENT, "a label is ", label, ", but the network has only ", classes,
           " classes, numbered from 0");
    }
  }
}

void Batch::check_probabilities() const {
  if (arguments_.back()->place.buffer != 0) return;
  // A sum of rounded shares may be slightly above 1.
  constexpr double highest = 1.001;
  for (const double share : nn::Tensor(types_.back(), arguments_.back()->data).reals()) {
    if (share >= 0 && share <= highest) continue;
    fail(BP_INVALID_ARGUMENT, "a target of the output's shape holds probabilities, from 0 to 1, ",
         "but this one has ", share);
  }
}

bp_binding Batch::place(std::size_t position, const DeviceState& state, const Queue& elsewhere,
                        Buffer& staging) const {
  const bp_argument& argument = *arguments_[position];
  const bool is_in_buffer = argument.place.buffer != 0;
  if (is_in_buffer && !elsewhere) return argument.place;
  const std::uint64_t bytes = types_[position].bytes();
  std::vector<std::byte> fetched(is_in_buffer ? bytes : 0);
  if (is_in_buffer) elsewhere.read(argument.place, fetched.data(), bytes);
  if (!staging || staging.size() < bytes) {
    staging.reset();
    staging = state.device.allocate(bytes);
  }
  state.queue.write(staging, is_in_buffer ? fetched.data() : argument.data, bytes);
  return staging;
}

}  // namespace backplane::train
