// The reader of Mach-O files, on any system. The loader's tests cover each system's own format.
#include <backplane/abi/note.h>
#include <gmock/gmock.h>

#include <random>

#include "core/loader/fuzz/properties.hpp"
#include "platform/formats/mach_o.hpp"
#include "platform/system.hpp"
#include "support/files.hpp"

namespace backplane::core {
namespace {

using Kind = LibraryFileError::Kind;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr std::uint32_t intel = 0x01000007, arm = 0x0100000C;

std::string words(std::initializer_list<std::size_t> numbers, bool big_endian = false) {
  std::string bytes;
  for (const std::size_t number : numbers) {
    for (unsigned i = 0; i < 4; ++i)
      bytes += static_cast<char>(number >> 8 * (big_endian ? 3 - i : i));
  }
  return bytes;
}

std::string padded(std::string text, std::size_t size) {
  text.resize(size);
  return text;
}

/// One segment with one note, one dependency and one run path.
std::string thin_file(std::uint32_t cpu, std::uint32_t type = 8) {
  const std::string note =
      words({10, 3, BP_NOTE_MANIFEST}) + padded(BP_NOTE_OWNER, 12) + padded("{}", 4);
  const std::string commands =
      words({0x19, 152}) + padded("__TEXT", 16) + words({0, 0, 4096, 0, 0, 0, 512, 0, 5, 5, 1, 0}) +
      padded("__backplane", 16) + padded("__TEXT", 16) +
      words({400, 0, note.size(), 0, 400, 2, 0, 0, 0, 0, 0, 0}) + words({0xC, 48, 24, 0, 0, 0}) +
      padded("@rpath/libleaf.dylib", 24) + words({0x8000001C, 32, 12}) + padded("@loader_path", 20);
  return padded(
      padded(words({0xFEEDFACF, cpu, 0, type, 3, commands.size(), 0, 0}) + commands, 400) + note,
      512);
}

std::string universal_file() {
  return padded(words({0xCAFEBABE, 2, intel, 0, 64, 512, 6, arm, 0, 576, 512, 6}, true), 64) +
         thin_file(intel) + thin_file(arm);
}

LibraryFile read_as(std::string_view bytes, const char* architecture = "aarch64") {
  return read_mach_o_file(properties::Bytes(bytes), architecture);
}

std::optional<Kind> fault_of(std::string_view bytes) {
  try {
    read_as(bytes);
    return std::nullopt;
  } catch (const LibraryFileError& error) {
    return error.kind;
  }
}

TEST(MachO, GivesItsNotesDependenciesAndRunPath) {
  const LibraryFile file = read_as(thin_file(intel));
  EXPECT_EQ(file.architecture, "x86_64");
  EXPECT_THAT(file.notes, ElementsAre(LibraryFile::Note{BP_NOTE_MANIFEST, "{}"}));
  EXPECT_THAT(file.needed, ElementsAre("@rpath/libleaf.dylib"));
  EXPECT_EQ(file.search_path, "@loader_path");
}

TEST(MachO, AUniversalFileGivesThePartThatIsWantedOrItsFirst) {
  EXPECT_EQ(read_as(universal_file(), "aarch64"), read_as(thin_file(arm)));
  EXPECT_EQ(read_as(universal_file(), "x86_64"), read_as(thin_file(intel)));
  EXPECT_EQ(read_as(universal_file(), "riscv64"), read_as(thin_file(intel)));
}

TEST(MachO, AFileOfAnotherKindIsRefusedByItsCause) {
  EXPECT_EQ(fault_of("\177ELF and more"), Kind::not_a_library);
  EXPECT_EQ(fault_of(thin_file(arm, 2)), Kind::not_a_library);
  EXPECT_EQ(fault_of(words({0xCAFEBABE, 61}, true)), Kind::not_a_library) << "a Java class";
  EXPECT_EQ(fault_of(thin_file(7).replace(0, 1, "\xCE")), Kind::foreign);
  EXPECT_EQ(fault_of(thin_file(arm).replace(36, 4, words({0}))), Kind::damaged);
}

TEST(MachO, AFileCutAtAnyLengthIsTruncated) {
  for (const std::string& whole : {thin_file(arm), universal_file()}) {
    for (std::size_t length = 0; length < whole.size(); ++length) {
      ASSERT_EQ(fault_of(whole.substr(0, length)), Kind::truncated) << length;
    }
  }
}

TEST(MachO, AMutantIsReadOrRefusedAndNothingElse) {
  constexpr int rounds = 5000;
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < rounds; ++round) {
    std::string mutant = universal_file();
    for (int i = 0; i < 3; ++i) mutant[random() % mutant.size()] = static_cast<char>(random());
    refused += fault_of(mutant) ? 1 : 0;
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, rounds);
}

// Each file there has a FILE.ARCHITECTURE.needed for each of its parts, as llvm-otool lists them.
TEST(MachO, RealFilesAreReadAsAnotherToolReadsThem) {
  const std::string directory = environment("BACKPLANE_MACH_O_FILES");
  if (directory.empty()) GTEST_SKIP() << "`make macos` runs this";
  int parts = 0;
  const std::vector<std::string> names = list_directory(directory).value();
  for (const std::string& name : names) {
    if (!name.ends_with(".needed")) continue;
    SCOPED_TRACE(name);
    const std::filesystem::path part =
        std::filesystem::path(directory) / name.substr(0, name.size() - 7);
    const std::string architecture = part.extension().string().substr(1);
    const std::string bytes = testing::read_file((part.parent_path() / part.stem()).string());
    const LibraryFile file = read_as(bytes, architecture.c_str());
    EXPECT_EQ(file.architecture, architecture);
    EXPECT_EQ(file.needed, split(testing::read_file(part.string() + ".needed"), '\n'));
    EXPECT_EQ(fault_of(std::string_view(bytes).substr(0, bytes.size() - 1)), Kind::truncated);
    if (name.find("backplane_cpu_") != std::string::npos) {
      const Manifest manifest = read_manifest(file);
      EXPECT_THAT(name, HasSubstr(manifest.name));
      if (manifest.name == "cpu_avx2") {
        EXPECT_THAT(manifest.cpu_features, Contains("avx2"));
      }
    }
    ++parts;
  }
  EXPECT_GT(parts, 0);
}

}  // namespace
}  // namespace backplane::core
