#include "runtime/survey.hpp"

#include "kernels/dispatch.hpp"
#include "kernels/shaders.hpp"
#include "runtime/system.hpp"

namespace backplane::vulkan {
namespace {

constexpr std::uint32_t nvidia = 0x10DE;

class Examiner {
 public:
  Examiner(const Instance& instance, VkPhysicalDevice device, Survey& survey)
      : instance_(instance),
        device_(device),
        survey_(survey),
        gpu_(survey.gpu),
        offered_(list_of<VkExtensionProperties>([&](auto count, auto items) {
          instance.vkEnumerateDeviceExtensionProperties(device, nullptr, count, items);
        })) {
    const std::string list = disabled_features();
    for (std::size_t start = 0; start < list.size();) {
      const std::size_t end = std::min(list.find(',', start), list.size());
      const std::string name = list.substr(start, end - start);
      constexpr std::string_view known[] = {"matrices", "subgroups", "dot_product", "float64",
                                            "unified_memory"};
      if (std::ranges::find(known, name) == std::end(known)) {
        fail(BP_INVALID_ARGUMENT, "BACKPLANE_VULKAN_DISABLE names '", name,
             "'; give any of matrices, subgroups, dot_product, float64 and unified_memory, with "
             "commas between");
      }
      disabled_.push_back(name);
      start = end + 1;
    }
  }

  void limits() {
    const VkPhysicalDeviceProperties& all = survey_.properties;
    const auto core = properties<VkPhysicalDeviceVulkan11Properties>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
    gpu_.shared_bytes = all.limits.maxComputeSharedMemorySize;
    gpu_.max_groups = all.limits.maxComputeWorkGroupCount[0];
    gpu_.max_buffer_bytes = core.maxMemoryAllocationSize;
    if (all.apiVersion >= VK_API_VERSION_1_3) {
      const auto later = properties<VkPhysicalDeviceVulkan13Properties>(
          VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES);
      gpu_.max_buffer_bytes = std::min<std::uint64_t>(gpu_.max_buffer_bytes, later.maxBufferSize);
    }
    gpu_.is_software = all.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    gpu_.packs_to_nearest = all.vendorID == nvidia;
    const bool is_discrete = all.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    gpu_.has_unified_memory = !is_discrete && allows("unified_memory");
    gpu_.cores = count_cores(is_discrete ? 32 : 8);
    // A tenth of a second, at a fifth of the slowest cores' speed.
    gpu_.max_work = 0x1p31 * gpu_.cores;
    if (offers(offered_, "VK_KHR_portability_subset"))
      survey_.extensions.push_back("VK_KHR_portability_subset");
  }

  void arithmetic() {
    auto basic = blank<VkPhysicalDeviceFeatures2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
    instance_.vkGetPhysicalDeviceFeatures2(device_, &basic);
    const auto floats = properties<VkPhysicalDeviceVulkan12Properties>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES);
    gpu_.has_float64 = allows("float64") && basic.features.shaderFloat64 != 0 &&
                       floats.shaderSignedZeroInfNanPreserveFloat64 != 0;

    const char* const extension = VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME;
    if (!allows("dot_product") || !offers(offered_, extension)) return;
    const auto dot = features<VkPhysicalDeviceShaderIntegerDotProductFeatures>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES);
    gpu_.has_dot_product = dot.shaderIntegerDotProduct != 0;
    if (gpu_.has_dot_product) survey_.extensions.push_back(extension);
  }

  /// Shaders use subgroups only where their size is certain, and none is partly empty.
  void subgroups() {
    const char* const extension = VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME;
    if (!allows("subgroups") || !offers(offered_, extension)) return;
    const auto control = features<VkPhysicalDeviceSubgroupSizeControlFeatures>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES);
    const auto sizes = properties<VkPhysicalDeviceSubgroupSizeControlProperties>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES);
    if (control.subgroupSizeControl == 0 || control.computeFullSubgroups == 0) return;
    const std::uint32_t size = std::clamp(32U, sizes.minSubgroupSize, sizes.maxSubgroupSize);
    if (sizes.minSubgroupSize != sizes.maxSubgroupSize) {
      survey_.chooses_subgroup =
          (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
          std::uint64_t{sizes.maxComputeWorkgroupSubgroups} * size >= default_threads;
      if (!survey_.chooses_subgroup) return;
    }
    gpu_.subgroup = static_cast<int>(size);
    survey_.extensions.push_back(extension);
  }

  void matrices() {
#if defined(VK_KHR_cooperative_matrix)
    const char* const extension = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME;
    if (!allows("matrices") || !offers(offered_, extension) || gpu_.subgroup == 1 ||
        shader_code("gemm_matrices").empty())
      return;
    const auto core = features<VkPhysicalDeviceVulkan12Features>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
    const auto own = features<VkPhysicalDeviceCooperativeMatrixFeaturesKHR>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
    if (core.shaderFloat16 == 0 || core.vulkanMemoryModel == 0 || own.cooperativeMatrix == 0)
      return;
    const auto subgroups = properties<VkPhysicalDeviceVulkan11Properties>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
    if ((subgroups.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_VOTE_BIT) == 0) return;
    const auto list = instance_.find<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
        "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    const auto suits = [](std::uint32_t extent) { return extent == 8 || extent == 16; };
    for (const VkCooperativeMatrixPropertiesKHR& each :
         list_of([&](auto count, auto items) { list(device_, count, items); },
                 blank<VkCooperativeMatrixPropertiesKHR>(
                     VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR))) {
      const MatrixShape shape{static_cast<int>(each.MSize), static_cast<int>(each.NSize),
                              static_cast<int>(each.KSize)};
      MatrixShape& best = gpu_.matrices;
      if (each.scope == VK_SCOPE_SUBGROUP_KHR && each.AType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
          each.BType == each.AType && each.CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
          each.ResultType == each.CType && suits(each.MSize) && suits(each.NSize) &&
          suits(each.KSize) && shape.m * shape.n * shape.k > best.m * best.n * best.k) {
        best = shape;
      }
    }
    if (gpu_.matrices) survey_.extensions.push_back(extension);
#endif
  }

  /// A queue that does no graphics leaves the desktop's free.
  void queue_family() {
    const auto families = list_of<VkQueueFamilyProperties>([&](auto count, auto items) {
      instance_.vkGetPhysicalDeviceQueueFamilyProperties(device_, count, items);
    });
    const auto merit = [](const VkQueueFamilyProperties& family) {
      if ((family.queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) return 0;
      return (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0 ? 2 : 1;
    };
    const auto best = std::ranges::max_element(families, {}, merit);
    if (best == families.end() || merit(*best) == 0)
      fail(BP_UNSUPPORTED, survey_.properties.deviceName, " has no queue for compute work");
    survey_.queue_family = static_cast<std::uint32_t>(best - families.begin());
    survey_.timestamp_bits = best->timestampValidBits;
  }

 private:
  bool allows(std::string_view feature) const {
    return std::ranges::find(disabled_, feature) == disabled_.end();
  }

  template <class Struct>
  Struct features(VkStructureType type) const {
    auto head = blank<VkPhysicalDeviceFeatures2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2);
    auto wanted = blank<Struct>(type);
    extend(head, wanted);
    instance_.vkGetPhysicalDeviceFeatures2(device_, &head);
    return wanted;
  }
  template <class Struct>
  Struct properties(VkStructureType type) const {
    auto head = blank<VkPhysicalDeviceProperties2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2);
    auto wanted = blank<Struct>(type);
    extend(head, wanted);
    instance_.vkGetPhysicalDeviceProperties2(device_, &head);
    return wanted;
  }

  int count_cores(int guess) const {
    std::uint32_t cores = 0;
    if (offers(offered_, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) {
      cores = properties<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(
                  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV)
                  .shaderSMCount;
    } else if (offers(offered_, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) {
      cores = properties<VkPhysicalDeviceShaderCoreProperties2AMD>(
                  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD)
                  .activeComputeUnitCount;
    }
    return cores > 0 ? static_cast<int>(cores) : guess;
  }

  const Instance& instance_;
  VkPhysicalDevice device_;
  Survey& survey_;
  Capabilities& gpu_;
  std::vector<VkExtensionProperties> offered_;
  std::vector<std::string> disabled_;
};

}  // namespace

Survey::Survey(const Instance& instance, VkPhysicalDevice device) {
  instance.vkGetPhysicalDeviceProperties(device, &properties);
  if (properties.apiVersion < VK_API_VERSION_1_2) {
    fail(BP_UNSUPPORTED, "the driver of ", properties.deviceName, " is older than Vulkan 1.2");
  }
  instance.vkGetPhysicalDeviceMemoryProperties(device, &memory);
  Examiner examiner(instance, device, *this);
  examiner.limits();
  examiner.arithmetic();
  examiner.subgroups();
  examiner.matrices();
  examiner.queue_family();
}

// What is enabled here without a condition is what the manifest asks for.
VkDevice create_device(const Instance& instance, VkPhysicalDevice device, const Survey& survey) {
  const Capabilities& gpu = survey.gpu;
  auto info = blank<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
  VkPhysicalDeviceFeatures basic{};
  basic.shaderInt64 = VK_TRUE;
  basic.shaderFloat64 = gpu.has_float64;
  info.pEnabledFeatures = &basic;
  auto first = blank<VkPhysicalDeviceVulkan11Features>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES);
  first.storageBuffer16BitAccess = VK_TRUE;
  extend(info, first);
  auto second = blank<VkPhysicalDeviceVulkan12Features>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
  second.storageBuffer8BitAccess = second.uniformBufferStandardLayout = VK_TRUE;
  second.timelineSemaphore = second.bufferDeviceAddress = VK_TRUE;
  second.shaderFloat16 = second.vulkanMemoryModel = static_cast<bool>(gpu.matrices);
  extend(info, second);

  auto dot = blank<VkPhysicalDeviceShaderIntegerDotProductFeatures>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES);
  dot.shaderIntegerDotProduct = VK_TRUE;
  if (gpu.has_dot_product) extend(info, dot);
  auto sizes = blank<VkPhysicalDeviceSubgroupSizeControlFeatures>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES);
  sizes.subgroupSizeControl = sizes.computeFullSubgroups = VK_TRUE;
  if (gpu.subgroup > 1) extend(info, sizes);
#if defined(VK_KHR_cooperative_matrix)
  auto matrices = blank<VkPhysicalDeviceCooperativeMatrixFeaturesKHR>(
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
  matrices.cooperativeMatrix = VK_TRUE;
  if (gpu.matrices) extend(info, matrices);
#endif

  const float priority = 0.5F;
  const VkDeviceQueueCreateInfo queue{
      VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, survey.queue_family, 1, &priority};
  info.queueCreateInfoCount = 1;
  info.pQueueCreateInfos = &queue;
  info.enabledExtensionCount = static_cast<std::uint32_t>(survey.extensions.size());
  info.ppEnabledExtensionNames = survey.extensions.data();
  VkDevice made = VK_NULL_HANDLE;
  check(instance.vkCreateDevice(device, &info, nullptr, &made), "opening the GPU");
  return made;
}

}  // namespace backplane::vulkan
