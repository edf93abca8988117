#include "loader/trial_cache.hpp"

#include <algorithm>
#include <set>

#include "platform/library.hpp"
#include "platform/private_file.hpp"
#include "platform/system.hpp"

namespace backplane::core {
namespace {

// A record is a digest and then its fields, each with one of these letters before it and a NUL.
enum class Tag : char {
  library = 'l',
  loaded = 'm',
  name = 'n',
  traits = 't',
  memory = 'b',
  passed = 'p'
};

constexpr std::size_t max_record_size = 1U << 20U;

/// It guards against accidents. Against intent there is the owner of the file.
class Digest {
 public:
  void add(std::string_view text) { text_ += concat(text.size(), ':', text); }
  void add(const std::vector<std::string>& texts) {
    add(std::to_string(texts.size()));
    for (const std::string& text : texts) add(text);
  }
  void add_file(const std::string& path, const std::optional<FileIdentity>& found) {
    add(path);
    add(found ? concat(found->device, ' ', found->inode, ' ', found->size, ' ', found->changed_ns)
              : "none");
  }
  void add_files(const std::vector<std::string>& paths) {
    for (const std::string& path : paths)
      add_file(path, is_absolute(path) ? identify(path) : std::nullopt);
  }
  std::string finish() const { return std::to_string(std::hash<std::string>()(text_)); }

 private:
  std::string text_;
};

std::vector<std::string> steering_variables(std::vector<std::string> prefixes) {
  prefixes.insert(prefixes.end(), {"BACKPLANE_", "LD_", "DYLD_", "GLIBC_"});
  std::vector<std::string> entries = whole_environment();
  std::erase_if(entries, [&](const std::string& entry) {
    const auto begins = [&](const std::string& prefix) { return entry.starts_with(prefix); };
    return entry.starts_with("BACKPLANE_LOG=") || std::ranges::none_of(prefixes, begins);
  });
  std::ranges::sort(entries);
  return entries;
}

std::vector<std::string> search_directories(const Candidate& candidate) {
  std::vector<std::string> all = linker_directories(candidate.file, directory_of(candidate.path));
  for (std::string& directory : all) directory = absolute_path(directory);
  return all;
}

/// Of the record's name and fields, of the files that it names, and of any others that the linker
/// would take in their place.
std::string digest_of(const std::string& record, std::string_view fields,
                      const Candidate& candidate, const Verdict& verdict) {
  std::vector<std::string> files = candidate.manifest->needs->parts_of(verdict.files);
  for (const auto* more : {&verdict.files.libraries, &verdict.loaded})
    files.insert(files.end(), more->begin(), more->end());
  std::set<std::string> watched(files.begin(), files.end());
  for (const std::string& directory : search_directories(candidate)) {
    for (const std::string& file : files) watched.insert(concat(directory, '/', name_of(file)));
  }
  Digest digest;
  digest.add(name_of(record));
  digest.add(fields);
  digest.add_files({watched.begin(), watched.end()});
  return digest.finish();
}

std::string fields_of(const Verdict& verdict) {
  std::string fields;
  const auto add = [&](Tag tag, const auto& value) {
    fields += concat(static_cast<char>(tag), value, '\0');
  };
  for (const std::string& path : verdict.files.libraries) add(Tag::library, path);
  for (const std::string& path : verdict.loaded) add(Tag::loaded, path);
  for (const DeviceVerdict& device : verdict.devices) {
    add(Tag::name, std::string_view(device.description.name));
    add(Tag::traits, device.description.traits);
    add(Tag::memory, device.description.memory);
    if (device.usable()) add(Tag::passed, "");
  }
  return fields;
}

Verdict verdict_from(std::string_view fields) {
  Verdict verdict;
  for (const std::string& field : split(fields, '\0')) {
    const auto tag = static_cast<Tag>(field[0]);
    const std::string value = field.substr(1);
    if (tag == Tag::library) verdict.files.libraries.push_back(value);
    if (tag == Tag::loaded) verdict.loaded.push_back(value);
    if (tag == Tag::name) verdict.devices.emplace_back();
    if (verdict.devices.empty()) continue;
    DeviceVerdict& device = verdict.devices.back();
    bp_device_description& described = device.description;
    described.size = sizeof described;
    if (tag == Tag::name) copy_text(value, described.name, sizeof described.name);
    if (tag == Tag::traits) described.traits = std::uint32_t(parse_number(value).value_or(0));
    if (tag == Tag::memory) described.memory = parse_number(value).value_or(0);
    if (tag == Tag::passed) device.settled = true;
  }
  return verdict;
}

}  // namespace

std::string trial_record(const Candidate& candidate, const StackFingerprint& stack,
                         const Machine& machine, const LoaderOptions& options) {
  const std::string cache = user_cache_directory();
  if (!is_absolute(cache)) return "";
  Digest key;
  key.add({BACKPLANE_VERSION, machine.system, machine.cpu.model,
           candidate.image && candidate.image->in_place() ? "in place" : "sealed"});
  key.add(machine.cpu.features);
  key.add_file(candidate.path, candidate.vetted);
  key.add_files({absolute_path(options.helper)});
  key.add_files(linker_settings());
  key.add(search_directories(candidate));
  key.add(stack.facts);
  key.add_files(stack.files);
  key.add(steering_variables(stack.variables));
  const auto day = std::chrono::floor<std::chrono::days>(std::chrono::system_clock::now());
  return concat(cache, "/backplane/trials/", day.time_since_epoch().count(), '-', key.finish());
}

std::optional<Verdict> recall_trial(const std::string& record, const Candidate& candidate) try {
  const File file(record);
  if (!is_private(file) || file.size() > max_record_size) return std::nullopt;
  const std::string text = file.read(0, file.size());
  const std::size_t end = text.find('\0');
  if (end == std::string::npos) return std::nullopt;
  const std::string_view fields = std::string_view(text).substr(end + 1);
  Verdict verdict = verdict_from(fields);
  if (text.substr(0, end) != digest_of(record, fields, candidate, verdict)) return std::nullopt;
  return verdict;
} catch (const FileError&) {
  return std::nullopt;
}

void store_trial(const std::string& record, const Candidate& candidate, const Verdict& verdict) {
  const std::string fields = fields_of(verdict), directory = directory_of(record);
  write_private_file(record, digest_of(record, fields, candidate, verdict) + '\0' + fields);
  const std::string_view today = name_of(record).substr(0, name_of(record).find('-') + 1);
  for (const std::string& other : list_directory(directory).value_or(std::vector<std::string>())) {
    const bool is_record = other.find_first_not_of("0123456789-") == std::string::npos;
    if (is_record && !other.starts_with(today)) forget_trial(concat(directory, '/', other));
  }
}

void forget_trial(const std::string& record) noexcept {
  if (!record.empty()) remove_private_file(record);
}

}  // namespace backplane::core
