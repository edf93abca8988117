#pragma once

#include <backplane/host/report.h>

#include <backplane/host/runtime.hpp>
#include <string>
#include <vector>

namespace backplane {

/// See bp_report_create.
class Report : public Handle {
 public:
  struct Reason {
    std::string code;  ///< Stable, such as "driver_too_old".
    std::string required;
    std::string found;
    std::string remedy;
  };

  struct Plugin {
    std::string file;
    std::string name;  ///< Empty, like the next two, if the file has no readable manifest.
    std::string version;
    std::string family;
    bool accepted = false;
    std::vector<Reason> reasons;
  };

  /// An empty request means BACKPLANE_DEVICE, else "auto".
  explicit Report(const Runtime& runtime, const std::string& request = {})
      : Report(runtime, request, nullptr) {}

  /// Judges the runtime's plugins against the json() of another machine's report.
  static Report for_machine(const Runtime& runtime, const std::string& json,
                            const std::string& request = {}) {
    return {runtime, request, json.c_str()};
  }

  std::string json() const { return text(""); }

  /// Such as "cpu_avx2:0"; empty if the request gets no device.
  std::string selected() const { return text("/selected"); }

  /// Every candidate, the best first.
  std::vector<Plugin> plugins() const {
    std::vector<Plugin> all(count("/plugins"));
    for (std::size_t i = 0; i < all.size(); ++i) {
      const std::string at = concat("/plugins/", i);
      all[i] = {text(at + "/file"),
                text(at + "/name"),
                text(at + "/version"),
                text(at + "/family"),
                text(at + "/accepted") == "true",
                reasons(at + "/reasons")};
    }
    return all;
  }

  /// Any other field, as in text("/machine/cpu/model"). See bp_report_get.
  std::string text(const std::string& pointer) const {
    return detail::get_text(bp_report_get, handle(), pointer.c_str());
  }
  std::uint32_t count(const std::string& pointer) const {
    return detail::get<std::uint32_t>(bp_report_count, handle(), pointer.c_str());
  }
  std::vector<Reason> reasons(const std::string& pointer) const {
    std::vector<Reason> all(count(pointer));
    for (std::size_t i = 0; i < all.size(); ++i) {
      const std::string at = concat(pointer, '/', i);
      all[i] = {text(at + "/code"), text(at + "/required"), text(at + "/found"),
                text(at + "/remedy")};
    }
    return all;
  }

 private:
  Report(const Runtime& runtime, const std::string& request, const char* machine)
      : Handle(
            detail::get<bp_report>(bp_report_create, runtime.handle(), request.c_str(), machine)) {}
};

}  // namespace backplane
