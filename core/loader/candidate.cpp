#include "loader/candidate.hpp"

#include <algorithm>

namespace backplane::core {

bool Verdict::accepted() const {
  return reasons.empty() && std::ranges::any_of(devices, &DeviceVerdict::usable);
}

Reasons Verdict::causes() const {
  if (!reasons.empty() || accepted()) return reasons;
  Reasons all;
  for (const DeviceVerdict& device : devices) {
    all.insert(all.end(), device.reasons.begin(), device.reasons.end());
  }
  return all;
}

Candidate::Candidate(std::string file_path) : path(std::move(file_path)) {
  try {
    file = read_plugin_file(File(path));
    manifest = read_manifest(file);
  } catch (const Refusal& refusal) {
    unread = {refusal.reason};
  } catch (const Error& error) {
    unread = {
        {Code::unreadable, "a readable file, or a readable directory of plugins", error.what()}};
  }
}

}  // namespace backplane::core
