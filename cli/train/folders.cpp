#include "train/folders.hpp"

#include <algorithm>
#include <backplane/abi/error.hpp>
#include <backplane/abi/path.hpp>
#include <boost/locale/encoding_utf.hpp>
#include <cctype>
#include <fstream>

#include "run/picture.hpp"
#include "text.hpp"

namespace backplane::cli {
namespace {

namespace fs = std::filesystem;

constexpr int max_folder_depth = 16;

bool is_named_one_of(const fs::path& name, std::initializer_list<std::string_view> known) {
  std::string lower = to_utf8(name);
  for (char& letter : lower) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return std::ranges::find(known, lower) != known.end();
}

bool is_litter(const fs::path& name) {
  return to_utf8(name).starts_with('.') ||
         is_named_one_of(name, {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "icon\r"});
}

/// Those that cannot be decoded count too, so that they are named and not passed over.
bool is_meant_as_picture(const fs::path& path) {
  if (is_named_one_of(path.extension(), {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif",
                                         ".tif", ".tiff", ".heic", ".heif", ".avif"})) {
    return true;
  }
  char start[12] = {};
  if (fs::is_regular_file(path)) std::ifstream(path, std::ios::binary).read(start, sizeof start);
  return is_picture({start, sizeof start});
}

/// A folder's entries, each kind in the order of the names' bytes.
struct Listing {
  explicit Listing(const fs::path& directory) {
    std::error_code error;
    const fs::directory_iterator entries(directory, error);
    if (error) fail(BP_BAD_FILE, "cannot read '", to_utf8(directory), "': ", error.message());
    for (const fs::directory_entry& entry : entries) {
      if (is_litter(entry.path().filename())) continue;
      (entry.is_directory(error) ? folders : files).push_back(entry.path());
    }
    for (std::vector<fs::path>* paths : {&folders, &files}) {
      std::ranges::sort(*paths, {}, [](const fs::path& path) { return to_utf8(path); });
    }
  }

  /// Empty if there is none.
  fs::path folder_named(std::initializer_list<std::string_view> names) const {
    const auto found = std::ranges::find_if(
        folders, [&](const fs::path& path) { return is_named_one_of(path.filename(), names); });
    return found == folders.end() ? fs::path() : *found;
  }

  std::vector<fs::path> folders;
  std::vector<fs::path> files;
};

class PictureFinder {
 public:
  PictureFolders find(const fs::path& directory) {
    Listing top(directory);
    // An archive is often unpacked into a folder of its own name.
    for (int depth = 0; depth < max_folder_depth && top.folders.size() == 1; ++depth) {
      Listing inner(top.folders[0]);
      if (inner.folders.empty()) break;
      top = std::move(inner);
    }
    const fs::path train = top.folder_named({"train", "training"});
    // A class may be called "train" too, but has no folders in it.
    if (train.empty() || Listing(train).folders.size() < 2) {
      add_training_part(top, directory);
    } else {
      add_training_part(Listing(train), train);
      fs::path test = top.folder_named({"val", "valid", "validation"});
      if (test.empty()) test = top.folder_named({"test", "testing"});
      if (!test.empty()) add_test_part(Listing(test));
    }
    if (!left_out_.empty()) {
      note(concat("left out ", left_out_.size(), " file(s) that are no pictures, or in no class's ",
                  "folder, such as '", to_utf8(left_out_[0]), "'"));
    }
    return std::move(found_);
  }

 private:
  void add_training_part(const Listing& part, const fs::path& directory) {
    left_out_.insert(left_out_.end(), part.files.begin(), part.files.end());
    for (const fs::path& folder : part.folders) {
      const std::size_t before = found_.train.size();
      add_pictures(folder, static_cast<std::int32_t>(found_.classes.size()), found_.train, 0);
      if (found_.train.size() == before) {
        note(concat("'", to_utf8(folder), "' has no pictures, and so is no class"));
        continue;
      }
      const std::string& name = found_.classes.emplace_back(to_utf8(folder.filename()));
      // The conversion drops whatever is not UTF-8.
      if (boost::locale::conv::utf_to_utf<char>(name) != name) {
        fail(BP_BAD_FILE, "the name of '", to_utf8(folder), "' is not UTF-8, and so cannot be a ",
             "label; rename the folder");
      }
    }
    if (found_.classes.size() < 2) {
      fail(BP_BAD_FILE, "'", to_utf8(directory), "' has ", found_.classes.size(),
           " folder(s) with pictures; --data needs one for each of two classes or more, or ",
           "MNIST's four files, such as train-images-idx3-ubyte, or a .npy file");
    }
  }

  void add_test_part(const Listing& part) {
    left_out_.insert(left_out_.end(), part.files.begin(), part.files.end());
    for (const fs::path& folder : part.folders) {
      const auto known = std::ranges::find(found_.classes, to_utf8(folder.filename()));
      const std::size_t before = found_.test.size();
      add_pictures(folder, static_cast<std::int32_t>(known - found_.classes.begin()), found_.test,
                   0);
      if (known == found_.classes.end() && found_.test.size() > before) {
        fail(BP_BAD_FILE, "'", to_utf8(folder), "' is a class that has no pictures to train with");
      }
    }
  }

  void add_pictures(const fs::path& folder, std::int32_t label, std::vector<PictureFile>& pictures,
                    int depth) {
    if (depth > max_folder_depth) {
      fail(BP_BAD_FILE, "'", to_utf8(folder), "' lies more than ", max_folder_depth,
           " folders deep; a link may lead in a circle");
    }
    const Listing listing(folder);
    for (const fs::path& file : listing.files) {
      if (is_meant_as_picture(file)) {
        pictures.push_back({to_utf8(file), label});
      } else {
        left_out_.push_back(file);
      }
    }
    for (const fs::path& inner : listing.folders) add_pictures(inner, label, pictures, depth + 1);
  }

  PictureFolders found_;
  std::vector<fs::path> left_out_;
};

}  // namespace

PictureFolders find_pictures(const std::string& directory) {
  return PictureFinder().find(to_path(directory));
}

}  // namespace backplane::cli
