#include "onnx/external_data.hpp"

#include <backplane/abi/path.hpp>
#include <charconv>

#include "ir/text.hpp"
#include "onnx/source.hpp"
#include "platform/file.hpp"

namespace backplane::nn {
namespace {

namespace fs = std::filesystem;

/// Tied weights may share bytes, but a small model must not fill the memory that way.
constexpr std::uint64_t sharing_limit = 16;

std::uint64_t parse_size(std::string_view key, std::string_view text) {
  std::uint64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(BP_BAD_FILE, "the ", key, " of its external data is ", quote(text), ", not a number");
  }
  return size;
}

/// On Windows, fs::canonical neither follows links nor takes long paths.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  const std::string real = core::real_path(to_utf8(path), error);
  if (error) throw fs::filesystem_error("", error);
  return to_path(real);
}

bool contains(const fs::path& folder, const fs::path& file) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

}  // namespace

void ExternalPlace::set(std::string_view key, std::string_view value) {
  if (key == "location") location = value;
  if (key == "offset") offset = parse_size(key, value);
  if (key == "length") length = parse_size(key, value);
}

std::string ExternalData::resolve(const std::string& location) const {
  if (model_path_.empty())
    fail(BP_BAD_FILE, "only a model that is loaded by its path can have any");
  const fs::path relative = to_path(location).lexically_normal();
  if (relative.empty() || location.find('\0') != std::string::npos) {
    fail(BP_BAD_FILE, "that is not a file's name");
  }
  const char* const outside = "it is outside the model's folder; move it there";
  if (relative.has_root_path() || *relative.begin() == "..") fail(BP_BAD_FILE, outside);
  try {
    const fs::path model = to_path(core::absolute_path(model_path_));
    const fs::path file = resolved(model.parent_path() / relative);
    // A model hub's cache has the model and its data as links into one other folder.
    if (!contains(resolved(model.parent_path()), file) &&
        !contains(resolved(model).parent_path(), file)) {
      fail(BP_BAD_FILE, outside);
    }
    return to_utf8(file);
  } catch (const fs::filesystem_error& error) {
    fail(BP_BAD_FILE, error.code().message(), "; it belongs beside the model");
  }
}

Tensor ExternalData::read(const ExternalPlace& place, const TensorType& type) try {
  const std::uint64_t bytes = type.bytes();
  if (place.length.value_or(bytes) != bytes) {
    fail(BP_BAD_FILE, "its length is given as ", *place.length, ", but ", type, " takes ", bytes);
  }
  const std::string path = resolve(place.location);
  const Source file = Source::open(path);
  refuse_lfs_pointer(file);
  const std::uint64_t size = file.all().size;
  if (place.offset > size || bytes > size - place.offset) {
    fail(BP_BAD_FILE, "it is cut short: it has ", size, " bytes, and ", bytes,
         " are needed from byte ", place.offset);
  }
  if ((bytes_taken_[path] += bytes) / sharing_limit > size) {
    fail(BP_BAD_FILE, "the model reads it more than ", sharing_limit, " times over");
  }
  Tensor tensor(type);
  file.read({place.offset, bytes}, tensor.data());
  ++read_count_;
  return tensor;
} catch (const Error& error) {
  fail(error.status(), "external data ", quote(place.location), ": ", error.what());
}

}  // namespace backplane::nn
