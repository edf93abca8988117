// Finds the pictures in a folder that has one folder for each class.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace backplane::cli {

struct PictureFile {
  std::string path;
  std::int32_t label = 0;
};

struct PictureFolders {
  std::vector<std::string> classes;  ///< In the order of their names' bytes.
  std::vector<PictureFile> train;
  std::vector<PictureFile> test;  ///< Empty unless the folder has a part for testing.
};

/// What archivers and file managers leave is passed over. Any other file that is not named like a
/// picture, and does not start like one, is left out with a note.
PictureFolders find_pictures(const std::string& directory);

}  // namespace backplane::cli
