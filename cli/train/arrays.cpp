#include "train/arrays.hpp"

#include <algorithm>
#include <cmath>

#include "run/file_bytes.hpp"
#include "run/npy.hpp"

namespace backplane::cli {
namespace {

constexpr std::int32_t max_classes = 100'000;

HostTensor read_array(const std::string& path) {
  const std::string file = read_bytes(path, max_data_bytes);
  try {
    if (!file.starts_with(npy_magic)) {
      fail(BP_BAD_FILE, "it is not a .npy file; save one array with numpy.save");
    }
    HostTensor array = parse_npy(file);
    if (array.type.rank() == 0 || array.type.count() == 0) {
      fail(BP_BAD_FILE, "it holds ", array.type, ", which has no samples");
    }
    return array;
  } catch (const Error& error) {
    fail(error.status(), "cannot use '", path, "': ", error.what());
  }
}

std::vector<std::int32_t> class_numbers(const HostTensor& array, const std::string& path) {
  if (array.type.count() != array.type.shape[0]) {
    fail(BP_BAD_FILE, "'", path, "' holds ", array.type, ", but needs one class's number for each ",
         "sample; for one-hot labels, save labels.argmax(1)");
  }
  std::vector<std::int32_t> labels;
  for (std::int64_t index = 0; index < array.type.count(); ++index) {
    const double label = array.at(index);
    if (!(label >= 0 && label < max_classes) || label != std::floor(label)) {
      fail(BP_BAD_FILE, "in '", path, "' sample ", index, " has the label ", label,
           "; labels are whole numbers from 0 to ", max_classes - 1);
    }
    labels.push_back(static_cast<std::int32_t>(label));
  }
  return labels;
}

}  // namespace

Dataset read_arrays(const std::string& samples_path, const std::string& labels_path) {
  HostTensor samples = read_array(samples_path);
  std::vector<std::int32_t> labels = class_numbers(read_array(labels_path), labels_path);
  const TensorType all = samples.type;
  if (all.shape[0] != std::ssize(labels)) {
    fail(BP_BAD_FILE, "'", samples_path, "' has ", all.shape[0], " samples, but '", labels_path,
         "' has ", labels.size(), " labels");
  }
  for (std::int64_t i = 0, count = is_float(all.element) ? all.count() : 0; i < count; ++i) {
    if (std::isfinite(samples.at(i))) continue;
    fail(BP_BAD_FILE, "in '", samples_path, "' sample ", i / (count / all.shape[0]),
         " holds NaN or infinity");
  }
  const auto [lowest, highest] = std::ranges::minmax(labels);
  if (lowest == highest) {
    fail(BP_BAD_FILE, "in '", labels_path, "' every label is ", lowest,
         "; a classifier needs two classes or more");
  }
  const TensorType one{all.element, Ints(all.shape).subspan(1)};
  return {.train = {one, std::move(samples.bytes), std::move(labels), labels_path},
          .test = {},
          .noun = "samples",
          .classes = highest + 1};
}

}  // namespace backplane::cli
