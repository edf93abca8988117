#include "runtime/pipelines.hpp"

#include <set>

#include "kernels/shaders.hpp"
#include "runtime/cache_file.hpp"

namespace backplane::vulkan {
namespace {

std::filesystem::path cache_path(std::string_view directory,
                                 const VkPhysicalDeviceProperties& gpu) {
  std::string name = concat("vulkan-", gpu.vendorID, '-', gpu.deviceID, '-');
  for (const std::uint8_t byte : gpu.pipelineCacheUUID)
    name += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  return std::filesystem::path(std::u8string(directory.begin(), directory.end())) / (name + ".bin");
}

}  // namespace

Pipelines::Pipelines(const Context& context, const bp_host_services& host,
                     const char* cache_directory)
    : vk_(context), host_(host) {
  constexpr const char* doing = "making the pipelines' layout";
  const VkDescriptorSetLayoutBinding binding{0, VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1,
                                             VK_SHADER_STAGE_COMPUTE_BIT, nullptr};
  set_layout_ =
      vk_.make(vk_.vkCreateDescriptorSetLayout, vk_.vkDestroyDescriptorSetLayout,
               VkDescriptorSetLayoutCreateInfo{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                               nullptr, 0, 1, &binding},
               doing);
  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(std::int32_t)};
  layout_ = vk_.make(vk_.vkCreatePipelineLayout, vk_.vkDestroyPipelineLayout,
                     VkPipelineLayoutCreateInfo{VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                                nullptr, 0, 1, &set_layout_.get(), 1, &range},
                     doing);

  if (cache_directory != nullptr) path_ = cache_path(cache_directory, vk_.survey.properties);
  const std::string data = path_.empty() ? "" : read_cache_file(path_);
  saved_bytes_ = data.size();
  cache_ = vk_.make(vk_.vkCreatePipelineCache, vk_.vkDestroyPipelineCache,
                    VkPipelineCacheCreateInfo{VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, nullptr,
                                              0, data.size(), data.data()},
                    "reading the pipeline cache");
}

Pipelines::~Pipelines() { save(); }

Owned<VkPipeline> Pipelines::compile(const Key& key) const {
  const auto& [name, constants] = key;
  const std::string doing = concat("compiling the shader ", name);
  const Span<const std::uint32_t> code = shader_code(name);
  if (code.empty()) fail(BP_FAILED, "the plugin was built without the shader ", name);
  const Owned<VkShaderModule> module =
      vk_.make(vk_.vkCreateShaderModule, vk_.vkDestroyShaderModule,
               VkShaderModuleCreateInfo{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, nullptr, 0,
                                        code.size() * sizeof code[0], code.data()},
               doing.c_str());

  const auto count = static_cast<std::uint32_t>(constants.size());
  std::vector<VkSpecializationMapEntry> entries(count);
  for (std::uint32_t id = 0; id < count; ++id) entries[id] = {id, 4 * id, 4};
  const VkSpecializationInfo values{count, entries.data(), std::size_t{4} * count,
                                    constants.data()};
  auto info = blank<VkComputePipelineCreateInfo>(VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO);
  info.stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                nullptr,
                0,
                VK_SHADER_STAGE_COMPUTE_BIT,
                module.get(),
                "main",
                &values};
  info.layout = layout_.get();
  auto size = blank<VkPipelineShaderStageRequiredSubgroupSizeCreateInfo>(
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO);
  size.requiredSubgroupSize = static_cast<std::uint32_t>(vk_.survey.gpu.subgroup);
  if (size.requiredSubgroupSize > 1)
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  if (vk_.survey.chooses_subgroup) extend(info.stage, size);
  VkPipeline pipeline = VK_NULL_HANDLE;
  check(vk_.vkCreateComputePipelines(vk_.device, cache_.get(), 1, &info, nullptr, &pipeline),
        doing.c_str());
  return {vk_.device, pipeline, vk_.vkDestroyPipeline};
}

std::vector<VkPipeline> Pipelines::get(Span<const Dispatch> dispatches) {
  const Capabilities& gpu = vk_.survey.gpu;
  std::vector<Key> keys;
  for (const Dispatch& dispatch : dispatches) {
    std::vector<std::uint32_t> constants{static_cast<std::uint32_t>(dispatch.threads),
                                         static_cast<std::uint32_t>(gpu.subgroup),
                                         gpu.packs_to_nearest};
    constants.insert(constants.end(), dispatch.constants.begin(), dispatch.constants.end());
    keys.emplace_back(dispatch.shader, std::move(constants));
  }

  struct Job {
    const Pipelines* owner;
    const Key* key;
    Owned<VkPipeline> result = {};
    std::exception_ptr failure = nullptr;
  };
  const std::set<Key> distinct(keys.begin(), keys.end());
  std::vector<Job> jobs;
  const std::lock_guard lock(mutex_);
  for (const Key& key : distinct) {
    if (!made_.contains(key)) jobs.push_back({this, &key});
  }
  if (!jobs.empty()) {
    const Clock::time_point start = Clock::now();
    const auto run = [](void* user, std::uint64_t begin, std::uint64_t end,
                        std::uint32_t /*worker*/) {
      for (Job& job : Span<Job>(static_cast<Job*>(user) + begin, end - begin)) {
        try {
          job.result = job.owner->compile(*job.key);
        } catch (...) {
          job.failure = std::current_exception();
        }
      }
    };
    host_.parallel_for(host_.context, jobs.size(), run, jobs.data());
    for (Job& job : jobs) {
      if (job.failure) std::rethrow_exception(job.failure);
      made_.emplace(*job.key, std::move(job.result));
    }
    // A process may end without closing its devices. Saving takes a small share of the time.
    unsaved_work_ += Clock::now() - start;
    if (unsaved_work_ > 20 * saving_time_) save();
  }

  std::vector<VkPipeline> pipelines(keys.size());
  std::ranges::transform(keys, pipelines.begin(),
                         [&](const Key& key) { return made_.at(key).get(); });
  return pipelines;
}

void Pipelines::save() {
  if (path_.empty() || unsaved_work_ == Clock::duration{}) return;
  const Clock::time_point start = Clock::now();
  const auto write = [&] {
    std::size_t bytes = 0;
    if (vk_.vkGetPipelineCacheData(vk_.device, cache_.get(), &bytes, nullptr) != VK_SUCCESS ||
        bytes == saved_bytes_)
      return;
    std::string data(bytes, '\0');
    if (vk_.vkGetPipelineCacheData(vk_.device, cache_.get(), &bytes, data.data()) != VK_SUCCESS)
      return;
    write_cache_file(path_, {data.data(), bytes});
    saved_bytes_ = bytes;
  };
  capture_status(write, [&](const char* why) { host_.log(host_.context, BP_LOG_INFO, why); });
  unsaved_work_ = {};
  saving_time_ = Clock::now() - start;
}

}  // namespace backplane::vulkan
