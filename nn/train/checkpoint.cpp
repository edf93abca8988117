#include "train/checkpoint.hpp"

#include <bit>
#include <boost/crc.hpp>
#include <cerrno>
#include <cfloat>
#include <charconv>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "platform/atomic_file.hpp"
#include "platform/file.hpp"

namespace backplane::train {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

using Json = nlohmann::json;
using Metadata = std::map<std::string, std::string>;

constexpr const char* metadata_key = "__metadata__";
constexpr const char* format_name = "backplane-checkpoint";
constexpr const char* format_version = "1";
constexpr std::uint64_t largest_header = 16 << 20;

std::string_view bytes_of(const nn::Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), tensor.bytes()};
}

std::string checksum(const Metadata& metadata, const Checkpoint& checkpoint) {
  boost::crc_32_type crc;
  for (const auto& [key, value] : metadata) {
    if (key != "crc32") crc.process_bytes(value.data(), value.size());
  }
  for (const auto& [name, tensor] : checkpoint.tensors) {
    crc.process_bytes(tensor.data(), tensor.bytes());
  }
  return concat(crc.checksum());
}

std::string header_of(const Checkpoint& checkpoint) {
  Json header;
  std::uint64_t offset = 0;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    header[name] = {{"dtype", "F32"},
                    {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  if (header.contains(metadata_key)) {
    fail(BP_INVALID_ARGUMENT, "a checkpoint cannot hold a weight named ", metadata_key);
  }
  const Progress& progress = checkpoint.progress;
  Metadata metadata{{"format", format_name},
                    {"format_version", format_version},
                    {"optimizer", checkpoint.optimizer},
                    {"rate", Json(progress.rate).dump()},
                    {"seed", concat(progress.seed)},
                    {"steps", concat(progress.steps)},
                    {"passes", concat(progress.passes)},
                    {"note", checkpoint.note}};
  if (progress.loss_scale != loss_scale::first) {
    metadata["loss_scale"] = Json(progress.loss_scale).dump();
  }
  metadata["crc32"] = checksum(metadata, checkpoint);
  header[metadata_key] = metadata;
  try {
    return header.dump();
  } catch (const Json::type_error&) {
    fail(BP_INVALID_ARGUMENT, "a checkpoint's note and the names of its weights must be UTF-8");
  }
}

class Reader {
 public:
  explicit Reader(const std::string& path) : path_(path), file_(open(path)), size_(file_.size()) {}

  Checkpoint read() try {
    Json header = read_header();
    if (!is_checkpoint(header)) {
      fail(BP_BAD_FILE, path_, " is a safetensors file, but not a Backplane checkpoint");
    }
    auto metadata = header[metadata_key].get<Metadata>();
    header.erase(metadata_key);
    if (field(metadata, "format_version") != format_version) {
      fail(BP_BAD_FILE, "the checkpoint ", path_, " has format version ",
           metadata["format_version"], ", but this Backplane reads version ", format_version);
    }
    Checkpoint checkpoint{
        field(metadata, "optimizer"), progress(metadata), field(metadata, "note"), {}};
    for (const auto& [name, entry] : header.items()) {
      checkpoint.tensors[name] = read_tensor(name, entry);
    }
    if (unread_ != 0) damaged(concat("it has ", unread_, " bytes that belong to no tensor"));
    if (metadata.contains("crc32") && metadata["crc32"] != checksum(metadata, checkpoint)) {
      damaged("its contents do not match their checksum");
    }
    return checkpoint;
  } catch (const Json::exception&) {
    damaged("its header is not that of a safetensors file");
  }

  /// Whether it is a safetensors file that some other program wrote.
  bool is_foreign() { return !is_checkpoint(read_header()); }

 private:
  static core::File open(const std::string& path) try {
    return core::File(path);
  } catch (const core::FileError& error) {
    fail(BP_BAD_FILE, "cannot read the checkpoint ", path, ": ", error.cause());
  }

  static bool is_checkpoint(const Json& header) {
    return header.contains(metadata_key) && header[metadata_key].value("format", "") == format_name;
  }

  [[noreturn]] void damaged(const std::string& why) const {
    fail(BP_BAD_FILE, "the checkpoint ", path_, " is damaged: ", why);
  }

  void read_at(std::uint64_t offset, void* target, std::uint64_t bytes) {
    if (file_.read_into(offset, target, bytes) != bytes) damaged("it is cut short");
  }

  Json read_header() {
    std::uint64_t length = 0;
    read_at(0, &length, sizeof length);
    if (length > largest_header) damaged("it does not start as a safetensors file does");
    std::string text(length, '\0');
    read_at(sizeof length, text.data(), length);
    // The parser would take a NUL for the end.
    if (text.find('\0') != std::string::npos) damaged("its header is not text");
    data_start_ = sizeof length + length;
    unread_ = size_ - data_start_;
    return Json::parse(text, [this](int depth, Json::parse_event_t, Json&) {
      if (depth > 8) damaged("its header is nested too deeply");
      return true;
    });
  }

  const std::string& field(const Metadata& metadata, const char* key) const {
    const auto found = metadata.find(key);
    if (found == metadata.end()) damaged(concat("it has no '", key, "'"));
    return found->second;
  }

  template <class Number>
  Number number(const Metadata& metadata, const char* key) const {
    const std::string& text = field(metadata, key);
    Number value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) {
      damaged(concat("its '", key, "' is not a number"));
    }
    return value;
  }

  Progress progress(const Metadata& metadata) const {
    const auto rate = number<double>(metadata, "rate");
    if (!(rate >= 0 && rate <= FLT_MAX)) damaged("its rate is negative or not finite");
    const double scale = metadata.contains("loss_scale") ? number<double>(metadata, "loss_scale")
                                                         : loss_scale::first;
    if (!(scale >= loss_scale::least && scale <= loss_scale::greatest)) {
      damaged("its loss scale is out of range");
    }
    return {number<std::uint64_t>(metadata, "seed"), number<std::uint64_t>(metadata, "steps"),
            number<std::uint64_t>(metadata, "passes"), rate, static_cast<float>(scale)};
  }

  nn::Tensor read_tensor(const std::string& name, const Json& entry) {
    const auto shape = entry.at("shape").get<std::vector<std::int64_t>>();
    const auto [begin, end] = entry.at("data_offsets").get<std::array<std::uint64_t, 2>>();
    double bytes = sizeof(float);
    for (const std::int64_t extent : shape)
      bytes *= static_cast<double>(std::max<std::int64_t>(extent, 0));
    if (entry.at("dtype") != "F32" || shape.size() > BP_MAX_RANK || end <= begin ||
        bytes != static_cast<double>(end - begin)) {
      damaged(concat("'", name, "' is not a float32 tensor whose shape fits its size"));
    }
    if (end > size_ - data_start_ || end - begin > unread_) damaged("it is cut short");
    unread_ -= end - begin;
    nn::Tensor tensor({BP_F32, Ints(shape)});
    read_at(data_start_ + begin, tensor.data(), tensor.bytes());
    return tensor;
  }

  std::string path_;
  core::File file_;
  std::uint64_t size_ = 0;
  std::uint64_t data_start_ = 0;
  std::uint64_t unread_ = 0;  ///< Bounds the memory that tensors which overlap could take.
};

bool holds_foreign_weights(const std::string& path) try {
  return Reader(path).is_foreign();
} catch (const Error&) {
  return false;
} catch (const Json::exception&) {
  return false;
}

}  // namespace

void write_checkpoint(const std::string& path, const Checkpoint& checkpoint) {
  if (holds_foreign_weights(path)) {
    fail(BP_BAD_FILE, "cannot write ", path, ": it is a safetensors file, but not a Backplane ",
         "checkpoint; choose another name, or remove it first");
  }
  std::string header = header_of(checkpoint);
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = header.size();
  if (length > largest_header) {
    fail(BP_INVALID_ARGUMENT, "a checkpoint's note and names can take at most 16 MiB");
  }
  std::vector<std::string_view> pieces{{reinterpret_cast<const char*>(&length), sizeof length},
                                       header};
  for (const auto& [name, tensor] : checkpoint.tensors) pieces.push_back(bytes_of(tensor));
  core::write_atomically(path, pieces);
}

Checkpoint read_checkpoint(const std::string& path) { return Reader(path).read(); }

}  // namespace backplane::train
