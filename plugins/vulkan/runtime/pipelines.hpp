#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <mutex>

#include "kernels/dispatch.hpp"
#include "runtime/context.hpp"

namespace backplane::vulkan {

/// Makes each pipeline when a plan first needs it, and keeps it. All have one layout: a uniform
/// buffer with the step's parameters, and the first workgroup's number. Any thread may use it.
class Pipelines : kit::Object {
 public:
  /// `cache_directory` may be null.
  Pipelines(const Context& context, const bp_host_services& host, const char* cache_directory);
  ~Pipelines() override;

  /// One for each dispatch. New ones are compiled side by side.
  std::vector<VkPipeline> get(Span<const Dispatch> dispatches);

  VkPipelineLayout layout() const { return layout_.get(); }
  const VkDescriptorSetLayout& set_layout() const { return set_layout_.get(); }

 private:
  using Clock = std::chrono::steady_clock;
  /// A shader, and the values of all its constants.
  using Key = std::pair<std::string, std::vector<std::uint32_t>>;

  Owned<VkPipeline> compile(const Key& key) const;
  void save();

  const Context& vk_;
  const bp_host_services& host_;
  Owned<VkDescriptorSetLayout> set_layout_;
  Owned<VkPipelineLayout> layout_;
  Owned<VkPipelineCache> cache_;
  std::filesystem::path path_;  ///< Empty if nothing is kept on disk.

  std::mutex mutex_;
  std::map<Key, Owned<VkPipeline>> made_;
  std::size_t saved_bytes_ = 0;
  Clock::duration unsaved_work_{}, saving_time_{};
};

}  // namespace backplane::vulkan
