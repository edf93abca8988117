#pragma once

#include <backplane/abi/table.h>
#include <backplane/host/runtime.h>

#include <atomic>
#include <memory>
#include <string>

namespace backplane::core {

class ThreadPool;

/// What one runtime lends to its plugins: the log and the thread pool. Each started plugin holds
/// it, because a plugin can outlive its runtime's shutdown.
class Services {
 public:
  /// As in bp_runtime_options: zeros stand for the environment's choices.
  struct Options {
    std::uint32_t threads = 0;
    bp_log_callback log = nullptr;
    void* log_user = nullptr;
    bp_log_level log_level = 0;
  };

  explicit Services(const Options& options);
  Services(const Services&) = delete;
  Services& operator=(const Services&) = delete;
  ~Services();

  const bp_host_services& table() const { return table_; }

  bool logs(bp_log_level level) const { return level <= log_level_; }
  void log(bp_log_level level, const char* text) const noexcept;
  void log(bp_log_level level, const std::string& text) const noexcept { log(level, text.c_str()); }

  /// Ends the pool's threads, and stops calling the host's log callback.
  void close() noexcept;

 private:
  bp_log_callback log_;
  void* log_user_;
  std::atomic<bp_log_level> log_level_;
  mutable std::atomic<std::uint32_t> logging_{0};  ///< Callbacks in progress.
  std::uint32_t generation_;
  std::unique_ptr<ThreadPool> pool_;
  bp_host_services table_;
};

}  // namespace backplane::core
