#include <gtest/gtest.h>

#include "platform/terminal.hpp"

namespace backplane::core {
namespace {

TEST(Wildcards, MatchAPathOrADirectoryThatLeadsToIt) {
  const std::string path = "conv/float32/7";
  for (const char* pattern : {"conv", "conv/float32/7", "*", "*/float32", "c?nv/*2/[5-8]", "*7",
                              "*o*o*", "conv/float[!1]2"}) {
    EXPECT_TRUE(matches_leading_part(pattern, path)) << pattern;
  }
  for (const char* pattern :
       {"", "con", "conv/", "float32", "*/float16", "conv/*/[!7]", "conv/float32/7?", "["}) {
    EXPECT_FALSE(matches_leading_part(pattern, path)) << pattern;
  }
}

}  // namespace
}  // namespace backplane::core
