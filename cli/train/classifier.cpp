#include "train/classifier.hpp"

#include <cmath>
#include <set>

#include "run/picture_tensor.hpp"
#include "train/digits.hpp"

namespace backplane::cli {
namespace {

constexpr int least_classes = 10;
constexpr std::int64_t least_side = 6;

/// Ten, or more if the training labels go on from there without a gap. A stray one is damage.
std::int64_t count_classes(const Dataset& data) {
  if (data.classes != 0) return data.classes;
  const std::set<std::int32_t> present(data.train.labels.begin(), data.train.labels.end());
  std::int32_t classes = least_classes;
  while (present.contains(classes)) ++classes;
  for (const Samples* part : {&data.train, &data.test}) {
    const auto stray = std::ranges::max_element(part->labels);
    if (*stray < classes) continue;
    fail(BP_BAD_FILE, part->labels_path, " is damaged: picture ", stray - part->labels.begin(),
         " has the label ", *stray, ", but the training set's classes end at ", classes - 1);
  }
  return classes;
}

/// Floats are taken to be prepared already.
Layer standardized(Layer network, const Samples& samples) {
  if (samples.type.element != BP_U8) return network;
  std::array<std::uint64_t, 256> counts{};
  for (const char byte : samples.bytes) ++counts[static_cast<std::uint8_t>(byte)];
  const auto share = [&](int level) {
    return static_cast<double>(counts[level]) / static_cast<double>(samples.bytes.size());
  };
  double centre = 0;
  double variance = 0;
  for (int i = 0; i < 256; ++i) centre += share(i) * i / 255;
  for (int i = 0; i < 256; ++i) variance += share(i) * std::pow(i / 255.0 - centre, 2);
  const double gain = variance > 1e-12 ? 1 / std::sqrt(variance) : 1;
  return [=](const Scope& at, Value x) { return network(at, (x - centre) * gain); };
}

/// In these types, a batch of 0 stands for any size.
TensorType built_in_type(const TensorType& sample) {
  const Shape& own = sample.shape;
  const bool is_planar = own.size() == 2 || (own.size() == 3 && own[0] <= 4);
  if (!is_planar || !(is_float(sample.element) || sample.element == BP_U8)) {
    fail(BP_INVALID_ARGUMENT, "each sample is ", sample,
         ", but the built-in network needs bytes or ",
         "floats, as [height, width] or [channels, height, width]; name a model");
  }
  const Shape shape{0, own.size() == 2 ? 1 : own[0], own[own.size() - 2], own.back()};
  if (std::min(shape[2], shape[3]) < least_side) {
    fail(BP_INVALID_ARGUMENT, "the pictures are ", shape[2], " by ", shape[3],
         ", but the built-in network needs ", least_side, " pixels on each side; name a model");
  }
  return {BP_F32, shape};
}

/// The first that the model's input allows of a sample's own shape and a grey picture's others.
TensorType type_for(const Port& port, const TensorType& sample) {
  const Shape& own = sample.shape;
  std::vector<Shape> shapes;
  if (own.size() == 2) {
    shapes = {{0, 1, own[0], own[1]}, {0, own[0], own[1], 1}, {0, own[0] * own[1]}};
  }
  Shape& plain = shapes.emplace_back(Shape{0});
  for (const std::int64_t extent : own) plain.push_back(extent);
  const bool converts = port.element == sample.element || is_float(port.element) ||
                        (port.element == BP_I64 && !is_float(sample.element));
  for (Shape shape : shapes) {
    if (!converts) break;
    if (!port.shape) return {port.element, shape};
    if (!port.shape->empty()) shape[0] = std::max<std::int64_t>((*port.shape)[0], 0);
    const auto fits = [](std::int64_t declared, std::int64_t given) {
      return declared < 0 || declared == given;
    };
    if (std::ranges::equal(*port.shape, shape, fits)) return {port.element, shape};
  }
  Port needed{
      {}, sample.element == BP_U8 ? bp_element{BP_F32} : sample.element, shapes[0], {"batch"}};
  (*needed.shape)[0] = -1;
  needed.symbols.resize(shapes[0].size());
  fail(BP_INVALID_ARGUMENT, "the model's input '", port.name, "' is ", declared_type(port),
       ", but the data needs ", declared_type(needed),
       own.size() == 2 ? ", or the same with the channel last, without a channel, or flat" : "");
}

}  // namespace

Port built_in_input() { return {"input", BP_F32, Shape{1, 1, 28, 28}, {"", "", "", ""}}; }

Port input_of(const Model& model) {
  const std::vector<Port> inputs = model.inputs();
  if (inputs.size() != 1) {
    fail(BP_INVALID_ARGUMENT, "the model has ", inputs.size(), " inputs; a classifier has one");
  }
  return inputs[0];
}

Classifier::Classifier(const TensorType& input, const Dataset& data)
    : inputs_(input),
      fixed_batch_(static_cast<std::size_t>(input.shape[0])),
      colour_stride_(static_cast<std::size_t>(data.colour_stride)) {
  for (int colour = 0; colour < 3; ++colour) {
    for (int byte = 0; byte < 256; ++byte) {
      const float level = static_cast<float>(byte) / 255;
      levels_[colour][byte] =
          colour_stride_ == 0 ? level : static_cast<float>(standardized_colour(level, colour));
    }
  }
}

Classifier::Classifier(const Device& device, const Dataset& data, const TrainerOptions& options)
    : Classifier(built_in_type(data.train.type), data) {
  TensorType example = inputs_.type;
  example.shape[0] = 1;
  trainer_ =
      Trainer(device, standardized(digits(count_classes(data)), data.train), example, options);
}

Classifier::Classifier(const Device& device, const Model& model, const Dataset& data,
                       const TrainerOptions& options)
    : Classifier(type_for(input_of(model), data.train.type), data) {
  trainer_ = Trainer(device, model, options);
  // A label that the model has no class for should not come to light an epoch later.
  for (const Samples* part : {&data.train, &data.test}) {
    const auto largest = std::ranges::max_element(part->labels) - part->labels.begin();
    trainer_.evaluate(batch(*part, {static_cast<std::size_t>(largest)}));
  }
}

void Classifier::fill_in(std::size_t position, const Samples& samples, std::size_t index) {
  const bp_element element = inputs_.type.element;
  const auto count = static_cast<std::size_t>(samples.type.count());
  const char* source = samples.at(index);
  char* target = &inputs_.bytes[position * count * bp_element_size(element)];
  if (samples.type.element == element) {
    std::copy_n(source, samples.type.bytes(), target);
    return;
  }
  const bool has_levels = samples.type.element == BP_U8 && is_float(element);
  HostTensor sample({has_levels ? bp_element{BP_F32} : samples.type.element, samples.type.shape});
  if (has_levels) {
    const std::size_t run = colour_stride_ != 0 ? colour_stride_ : count;
    auto* values = reinterpret_cast<float*>(sample.bytes.data());
    for (std::size_t start = 0, colour = 0; start < count;
         start += run, colour = (colour + 1) % 3) {
      for (std::size_t i = start; i < start + run; ++i) {
        values[i] = levels_[colour][static_cast<std::uint8_t>(source[i])];
      }
    }
  } else {
    std::copy_n(source, sample.bytes.size(), sample.bytes.begin());
  }
  if (sample.type.element != element) sample = convert(sample, element);
  std::ranges::copy(sample.bytes, target);
}

std::vector<Argument> Classifier::batch(const Samples& samples, Span<const std::size_t> chosen) {
  const std::size_t count = std::max(chosen.size(), fixed_batch_);
  inputs_.type.shape[0] = static_cast<std::int64_t>(count);
  inputs_.bytes.resize(inputs_.type.bytes());
  labels_.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    // A fixed batch is filled up with other samples, whose negative label keeps them out of the
    // loss. Repeats of a few would give a batch norm too small a variance.
    const std::size_t index = i < chosen.size() ? chosen[i] : (chosen[0] + i) % samples.count();
    labels_[i] = i < chosen.size() ? samples.labels[index] : -1;
    fill_in(i, samples, index);
  }
  return {{inputs_.type, inputs_.bytes.data(), inputs_.bytes.size()},
          {{inputs_.type.shape[0]}, labels_}};
}

}  // namespace backplane::cli
