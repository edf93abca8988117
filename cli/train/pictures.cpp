#include "train/pictures.hpp"

#include <atomic>
#include <backplane/abi/path.hpp>
#include <future>
#include <thread>

#include "run/file_bytes.hpp"
#include "run/picture.hpp"
#include "run/picture_tensor.hpp"
#include "train/folders.hpp"
#include "train/progress.hpp"

namespace backplane::cli {
namespace {

/// Gives the reason why it cannot, or an empty text.
std::string decode_into(char* target, const std::string& path, const Port& port) try {
  if (!std::filesystem::is_regular_file(to_path(path)))
    return "it is no file, or a link that leads nowhere";
  const std::string file = read_bytes(path, std::uint64_t{1} << 31);
  if (file.empty()) return "it is empty";
  if (!is_picture(file)) return "it is not a JPEG, PNG or WebP";
  std::ranges::copy(picture_tensor(file, port).tensor.bytes, target);
  return {};
} catch (const Error& error) {
  return error.what();
}

/// `port` takes the bytes of one picture. Each failure adds a line to `failures`.
Samples decode_all(const std::vector<PictureFile>& files, const Port& port, std::uint32_t threads,
                   std::vector<std::string>& failures) {
  Samples samples{{BP_U8, Ints(*port.shape).subspan(1)}, {}, {}, {}};
  samples.bytes.resize(files.size() * samples.type.bytes());
  std::vector<std::string> reasons(files.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&](ProgressLine* progress) {
    for (std::size_t i = next++; i < files.size(); i = next++) {
      reasons[i] = decode_into(&samples.bytes[i * samples.type.bytes()], files[i].path, port);
      if (progress != nullptr) progress->show("reading picture %zu of %zu", i + 1, files.size());
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < threads) {
    helpers.push_back(std::async(std::launch::async, work, nullptr));
  }
  ProgressLine progress;
  work(&progress);
  for (std::future<void>& helper : helpers) helper.get();

  for (std::size_t i = 0; i < files.size(); ++i) {
    samples.labels.push_back(files[i].label);
    if (!reasons[i].empty()) failures.push_back(concat("'", files[i].path, "': ", reasons[i]));
  }
  return samples;
}

void refuse_pictures(const std::vector<std::string>& failures) {
  constexpr std::size_t max_listed = 50;
  std::string lines;
  for (std::size_t i = 0; i < std::min(failures.size(), max_listed); ++i) {
    lines += "\n  " + failures[i];
  }
  if (failures.size() > max_listed)
    lines += concat("\n  and ", failures.size() - max_listed, " more");
  fail(BP_BAD_FILE, failures.size(), " picture(s) cannot be used; remove or replace them:", lines);
}

}  // namespace

Dataset read_pictures(const std::string& directory, const Port& input, std::uint32_t threads) {
  const PictureFolders found = find_pictures(directory);
  const std::optional<PictureLayout> layout = picture_layout(input);
  if (!layout || !(is_float(input.element) || input.element == BP_U8)) {
    fail(BP_INVALID_ARGUMENT, "the model's input '", input.name, "' is ", declared_type(input),
         "; pictures need one such as float32[batch, 3, 224, 224]");
  }
  Port one{input.name, BP_U8, layout->shape, {}};
  (*one.shape)[0] = 1;
  one.symbols.resize(one.shape->size());
  const std::size_t count = found.train.size() + found.test.size();
  const auto size = static_cast<std::uint64_t>(product(*one.shape));
  if (count > max_data_bytes / size) {
    fail(BP_BAD_FILE, "'", directory, "' has ", count, " pictures, but at the model's size the ",
         "limit of 8 GiB holds only ", max_data_bytes / size);
  }

  // Each thread may hold a whole photograph.
  constexpr std::uint32_t max_threads = 16;
  threads = std::min(threads != 0 ? threads : std::thread::hardware_concurrency(), max_threads);
  std::vector<std::string> failures;
  Dataset data{.train = decode_all(found.train, one, threads, failures),
               .test = decode_all(found.test, one, threads, failures),
               .names = found.classes,
               .classes = std::ssize(found.classes)};
  if (!failures.empty()) refuse_pictures(failures);
  data.train.labels_path = data.test.labels_path = directory;
  if (layout->channels == 3) {
    data.colour_stride = layout->channels_last ? 1 : std::int64_t{layout->height} * layout->width;
  }
  return data;
}

}  // namespace backplane::cli
