#include "loader/manifest.hpp"

#include <backplane/abi/note.h>

#include <algorithm>

#include "loader/json.hpp"
#include "platform/system.hpp"

namespace backplane::core {
namespace {

constexpr std::int64_t manifest_schema = 1;
constexpr std::size_t max_cpu_features = 256;

/// A name is also a request, so it holds no colon and is not "auto".
std::string read_name(const Field& field) {
  const std::string& name = field.text();
  const auto allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_';
  };
  if (name.empty() || name.size() > max_name_length || name == "auto" ||
      !std::ranges::all_of(name, allowed)) {
    field.reject("1 to 63 lower-case letters, digits and underscores, other than 'auto'");
  }
  return name;
}

Manifest read_fields(const Field& root) {
  if (const std::int64_t schema = root["schema"].integer(1); schema > manifest_schema) {
    refuse(codes::manifest_too_new, concat("a manifest of schema ", manifest_schema),
           concat("schema ", schema));
  }
  Manifest manifest;
  manifest.name = read_name(root["name"]);
  manifest.family = read_name(root["family"]);
  const Field version = root["version"];
  manifest.version = version.version();
  manifest.version_text = version.text();
  manifest.priority = root["priority"].integer(INT32_MIN, INT32_MAX);
  const Field abi = root["abi"];
  manifest.abi_major = static_cast<std::uint32_t>(abi["major"].integer(0, UINT16_MAX));
  manifest.abi_minor = static_cast<std::uint32_t>(abi["minor"].integer(0, UINT16_MAX));
  if (const auto build = root.find("build")) {
    for (const std::string& key : build->keys()) {
      manifest.build.emplace_back(key, (*build)[key].text());
    }
  }
  for (const Vendor* vendor : vendors()) {
    if (const auto member = root.find(vendor->name())) manifest.needs = vendor->read_needs(*member);
  }
  return manifest;
}

const std::string& manifest_text(const LibraryFile& file) {
  const std::string* text = nullptr;
  for (const LibraryFile::Note& note : file.notes) {
    if (note.type != BP_NOTE_MANIFEST) continue;
    if (text != nullptr) refuse(codes::manifest_invalid, "one manifest", "several");
    text = &note.text;
  }
  if (text == nullptr) {
    refuse(codes::not_a_plugin, "a Backplane manifest", "a shared library that has none");
  }
  if (text->size() > max_manifest_size) {
    refuse(codes::file_too_large, concat("a manifest of at most ", max_manifest_size, " bytes"),
           concat("one of ", text->size(), " bytes"));
  }
  return *text;
}

std::vector<std::string> union_of_cpu_notes(const LibraryFile& file) {
  std::vector<std::string> features;
  for (const LibraryFile::Note& note : file.notes) {
    if (note.type != BP_NOTE_CPU_FEATURES) continue;
    for (std::string& feature : split(note.text, ' ')) {
      if (std::ranges::find(features, feature) != features.end()) continue;
      if (features.size() == max_cpu_features || feature.size() > max_name_length) {
        refuse(codes::manifest_invalid, "at most 256 CPU features, of 63 characters each", "more");
      }
      features.push_back(std::move(feature));
    }
  }
  return features;
}

}  // namespace

LibraryFile read_plugin_file(const ByteSource& source) {
  using Kind = LibraryFileError::Kind;
  try {
    return read_library_file(source);
  } catch (const LibraryFileError& error) {
    switch (error.kind) {
      case Kind::not_a_library:
        refuse(codes::not_a_library, concat("a shared library in ", library_format, " format"),
               error.what());
      case Kind::truncated: refuse(codes::file_truncated, "a complete file", error.what());
      case Kind::damaged:
        refuse(codes::file_damaged, concat("consistent ", library_format, " headers"),
               error.what());
      case Kind::foreign:
        refuse(codes::wrong_architecture, "64-bit, little-endian code", error.what());
      case Kind::too_large:
        refuse(codes::file_too_large, "at most 4 GiB, with 4 MiB of notes and 256 dependencies",
               error.what());
    }
    throw;
  }
}

Manifest read_manifest(const LibraryFile& file) {
  const std::string& text = manifest_text(file);
  Manifest manifest;
  try {
    manifest = read_fields(Field::parse(text));
  } catch (const Error& error) {
    if (error.status() != BP_BAD_FILE) throw;
    refuse(codes::manifest_invalid, "a well-formed manifest", error.what());
  }
  manifest.executable_stack = file.executable_stack;
  manifest.architecture = file.architecture;
  manifest.cpu_features = union_of_cpu_notes(file);
  for (const std::string& name : file.c_versions) {
    const std::optional<Version> version = Version::parse(name);
    if (version && *version > manifest.c_library) manifest.c_library = *version;
  }
  return manifest;
}

}  // namespace backplane::core
