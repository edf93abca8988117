#include "inputs.hpp"

#include <algorithm>
#include <backplane/abi/path.hpp>
#include <optional>

#include "file_bytes.hpp"
#include "npy.hpp"
#include "picture.hpp"
#include "picture_tensor.hpp"

namespace backplane::cli {
namespace {

constexpr std::uint64_t max_file_bytes = std::uint64_t{8} << 30;

/// Names and paths may both contain '=', so the longest name that fits is taken.
const Port* named_port(const std::vector<Port>& ports, const std::string& word) {
  const Port* found = nullptr;
  for (const Port& port : ports) {
    if (word.starts_with(port.name + "=") && (!found || port.name.size() > found->name.size())) {
      found = &port;
    }
  }
  const std::size_t equals = word.find('=');
  std::error_code ignored;
  if (!found && equals != std::string::npos && !std::filesystem::exists(to_path(word), ignored)) {
    fail(BP_INVALID_ARGUMENT, "the model has no input '", word.substr(0, equals), "'; it takes ",
         list_ports(ports));
  }
  return found;
}

/// The file for each port, where one was given.
std::vector<std::optional<std::string>> assign_files(const std::vector<Port>& ports,
                                                     const std::vector<std::string>& words) {
  std::vector<std::optional<std::string>> paths(ports.size());
  std::vector<std::string> unnamed;
  for (const std::string& word : words) {
    const Port* port = named_port(ports, word);
    if (port == nullptr) {
      unnamed.push_back(word);
      continue;
    }
    std::optional<std::string>& path = paths[static_cast<std::size_t>(port - ports.data())];
    if (path) fail(BP_INVALID_ARGUMENT, "input '", port->name, "' is given twice");
    path = word.substr(port->name.size() + 1);
  }
  for (const std::string& word : unnamed) {
    const auto vacant = std::ranges::find_if(paths, [](const auto& path) { return !path; });
    if (vacant == paths.end()) {
      fail(BP_INVALID_ARGUMENT, "no input is left for '", word, "'; the model takes ",
           list_ports(ports));
    }
    *vacant = word;
  }
  return paths;
}

[[noreturn]] void refuse_format(std::string_view file) {
  if (file.empty()) fail(BP_BAD_FILE, "it is empty");
  if (file.starts_with("version https://git-lfs")) {
    fail(BP_BAD_FILE, "it is a Git LFS pointer; fetch the real file with `git lfs pull`");
  }
  if (file.starts_with("PK\3\4")) {
    fail(BP_BAD_FILE, "it is a zip archive, such as .npz or .pt; save one array with numpy.save");
  }
  const auto has_at = [file](std::size_t offset, std::string_view word) {
    return file.size() >= offset && file.substr(offset).starts_with(word);
  };
  if (has_at(4, "ftyp")) {
    fail(BP_BAD_FILE, "it is in HEIC, AVIF or a related format; save it as JPEG or PNG");
  }
  fail(BP_BAD_FILE, "it is not a .npy file, a JPEG, a PNG, a WebP, or an ONNX tensor named *.pb");
}

HostTensor parse_tensor(std::string_view file, const std::string& path) {
  if (file.starts_with(npy_magic.substr(0, 2))) return parse_npy(file);
  if (!path.ends_with(".pb") || file.empty() || file.starts_with("version ")) refuse_format(file);
  const Result parsed = parse_onnx_tensor(file.data(), file.size());
  HostTensor tensor(parsed.type());
  std::copy_n(static_cast<const char*>(parsed.data()), tensor.bytes.size(), tensor.bytes.begin());
  return tensor;
}

/// float64 is what NumPy makes unless told otherwise, and it has no bfloat16 at all. Any other
/// mismatch more likely means the wrong file.
bool converts(bp_element from, bp_element to) {
  return (from == BP_F64 && is_float(to)) || (from == BP_F32 && to == BP_BF16);
}

Input read_input(const Port& port, const std::string& path, std::vector<std::string>& notes) {
  const std::string file = read_bytes(path, max_file_bytes);
  try {
    if (is_picture(file)) {
      PictureTensor picture = picture_tensor(file, port);
      return {port.name, std::move(picture.tensor), path, picture.preparation};
    }
    HostTensor tensor = parse_tensor(file, path);
    if (port.element != 0 && tensor.type.element != port.element) {
      if (!converts(tensor.type.element, port.element)) {
        fail(BP_INVALID_ARGUMENT, "it holds ", tensor.type, ", but the model takes ",
             declared_type(port));
      }
      notes.push_back(concat("converted '", path, "' from ", element_name(tensor.type.element),
                             " to ", element_name(port.element), " for input '", port.name, "'"));
      tensor = convert(tensor, port.element);
    }
    return {port.name, std::move(tensor), path, {}};
  } catch (const Error& error) {
    fail(error.status(), "cannot use '", path, "' for input '", port.name, "': ", error.what());
  }
}

}  // namespace

Inputs read_inputs(const std::vector<Port>& ports, const std::vector<std::string>& words) {
  const std::vector<std::optional<std::string>> paths = assign_files(ports, words);
  Inputs inputs;
  for (std::size_t index = 0; index < ports.size(); ++index) {
    if (paths[index])
      inputs.tensors.push_back(read_input(ports[index], *paths[index], inputs.notes));
  }
  return inputs;
}

std::string list_ports(const std::vector<Port>& ports) {
  std::string text;
  for (const Port& port : ports) {
    text += concat(text.empty() ? "'" : ", '", port.name, "' (", declared_type(port), ")");
  }
  return text.empty() ? "no inputs" : text;
}

}  // namespace backplane::cli
