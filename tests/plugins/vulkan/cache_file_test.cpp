#include "runtime/cache_file.hpp"

#include <gtest/gtest.h>

#include "support/files.hpp"

namespace backplane::testing {
namespace {

TEST(VulkanCacheFile, GivesBackWhatWasWrittenAndNothingThatWasDamaged) {
  const TemporaryDirectory directory;
  const std::string path = directory / "new/pipelines.bin", data("the driver's\0data", 17);
  EXPECT_EQ(vulkan::read_cache_file(path), "");
  vulkan::write_cache_file(path, data);
  EXPECT_EQ(vulkan::read_cache_file(path), data);

  const std::string whole = read_file(path);
  for (std::size_t i = 0; i < whole.size(); ++i) {
    std::string flipped = whole;
    flipped[i] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, i)}) {
      write_file(path, damaged);
      EXPECT_EQ(vulkan::read_cache_file(path), "") << "at byte " << i;
    }
  }
}

TEST(VulkanCacheFile, APlaceThatCannotBeWrittenIsLeftAsItWas) {
  const TemporaryDirectory directory;
  write_file(directory / "taken/file", "kept");
  for (const char* place : {"taken", "taken/file/below"}) {
    vulkan::write_cache_file(directory / place, "data");
    EXPECT_EQ(vulkan::read_cache_file(directory / place), "");
  }
  EXPECT_EQ(read_file(directory / "taken/file"), "kept");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(directory.path()), {}), 1);
}

}  // namespace
}  // namespace backplane::testing
