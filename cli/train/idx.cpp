#include "train/idx.hpp"

#include <zlib.h>

#include <backplane/abi/path.hpp>
#include <backplane/abi/tensor_type.hpp>
#include <cerrno>
#include <cstring>
#include <memory>

namespace backplane::cli {
namespace {

constexpr std::uint8_t unsigned_bytes = 0x08;

/// A file that zlib unpacks if it is gzipped, whatever its name.
class Stream {
 public:
  explicit Stream(const std::string& path) : file_(gzopen(path.c_str(), "rbe")) {
    if (!file_) fail(BP_BAD_FILE, "cannot read ", path, ": ", std::strerror(errno));
  }

  /// Gives fewer bytes at the end of the file. Memory follows what is there, not what is asked for.
  std::vector<char> read(std::size_t count) {
    constexpr std::size_t chunk = 1 << 20;
    std::vector<char> bytes;
    while (bytes.size() < count && gzeof(file_.get()) == 0) {
      const std::size_t before = bytes.size();
      bytes.resize(std::min(count, before + chunk));
      bytes.resize(before + gzfread(&bytes[before], 1, bytes.size() - before, file_.get()));
      int code = Z_OK;
      const char* message = gzerror(file_.get(), &code);
      // zlib's message starts with the path.
      if (code != Z_OK) fail(BP_BAD_FILE, message, "; the file is damaged, so fetch it again");
    }
    return bytes;
  }

 private:
  struct Close {
    void operator()(gzFile file) const { gzclose(file); }
  };
  std::unique_ptr<gzFile_s, Close> file_;
};

struct Array {
  std::string path;
  Shape shape;
  std::vector<char> bytes;
};

Array read_idx(const std::string& path, std::uint8_t rank) {
  Stream stream(path);
  const std::size_t header_size = 4 * (rank + std::size_t{1});
  const std::vector<char> header = stream.read(header_size);
  if (header.size() < header_size) {
    fail(BP_BAD_FILE, path, " is cut short: it ends within its header; fetch it again");
  }
  const auto word = [&header](std::size_t index) {
    std::uint32_t value = 0;
    for (std::size_t i = 0; i < 4; ++i)
      value = value << 8 | static_cast<std::uint8_t>(header[4 * index + i]);
    return value;
  };
  const std::uint32_t magic = std::uint32_t{unsigned_bytes} << 8 | rank;
  if (word(0) != magic) {
    fail(BP_BAD_FILE, path, " is not an IDX file of ", rank == 1 ? "labels" : "pictures",
         " in unsigned bytes: expected the magic number ", magic, ", found ", word(0));
  }

  Array array{path, {}, {}};
  double claimed = 1;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    array.shape.push_back(word(axis + 1));
    claimed *= word(axis + 1);
  }
  if (claimed == 0 || claimed > max_data_bytes) {
    fail(BP_BAD_FILE, path, " declares the shape ", array.shape, ", which is ",
         claimed == 0 ? "empty" : "past the limit of 8 GiB");
  }
  const auto expected = static_cast<std::size_t>(claimed);
  // Asking for one byte more finds a surplus, and makes zlib verify its checksum.
  array.bytes = stream.read(expected + 1);
  if (array.bytes.size() != expected) {
    fail(BP_BAD_FILE, path, " is damaged: its shape ", array.shape, " needs ", expected,
         " bytes, but it has ",
         array.bytes.size() > expected ? "more" : concat("only ", array.bytes.size()),
         "; fetch it again");
  }
  return array;
}

Array find_and_read(const std::string& directory, const std::string& stem, std::uint8_t rank) {
  const std::string ending = concat("idx", int{rank}, "-ubyte");
  // Some unpackers restore the name inside the archives, which has a dot.
  for (const char separator : {'-', '.'}) {
    for (const char* packing : {"", ".gz"}) {
      const auto path = to_path(directory) / concat(stem, separator, ending, packing);
      if (std::filesystem::is_regular_file(path)) return read_idx(to_utf8(path), rank);
    }
  }
  fail(BP_BAD_FILE, "there is no ", stem, '-', ending, ", with or without .gz, in ", directory,
       "; --data names the directory with the four files of a data set such as MNIST");
}

Samples read_part(const std::string& directory, const std::string& name) {
  Array images = find_and_read(directory, name + "-images", 3);
  Array labels = find_and_read(directory, name + "-labels", 1);
  if (images.shape[0] != labels.shape[0]) {
    fail(BP_BAD_FILE, images.path, " has ", images.shape[0], " pictures, but ", labels.path,
         " has ", labels.shape[0], " labels");
  }
  Samples part{
      {BP_U8, {images.shape[1], images.shape[2]}}, std::move(images.bytes), {}, labels.path};
  for (const char label : labels.bytes) part.labels.push_back(static_cast<std::uint8_t>(label));
  return part;
}

}  // namespace

bool has_idx_files(const std::string& directory) {
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(to_path(directory), unreadable)) {
    const std::string name = to_utf8(entry.path().filename());
    if (!entry.is_directory() && (name.ends_with("-ubyte") || name.ends_with("-ubyte.gz")))
      return true;
  }
  return false;
}

Dataset read_idx_files(const std::string& directory) {
  Dataset data{read_part(directory, "train"), read_part(directory, "t10k")};
  const Shape& train = data.train.type.shape;
  const Shape& test = data.test.type.shape;
  if (train != test) {
    fail(BP_BAD_FILE, "in ", directory, " the training pictures are ", train[0], " by ", train[1],
         ", but the test pictures are ", test[0], " by ", test[1]);
  }
  return data;
}

}  // namespace backplane::cli
