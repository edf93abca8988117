#include "probe/cuda/driver.hpp"

#include "platform/library.hpp"
#include "platform/resources.hpp"
#include "platform/system.hpp"

namespace backplane::core::cuda {
namespace {

struct DriverError {
  const char* function;
  int status;
};

template <class... Arguments>
void call(const Library& driver, const char* name, Arguments... arguments) {
  auto* function = driver.find<int(Arguments...)>(name);
  if (function == nullptr) fail(BP_FAILED, "it has no function ", name);
  if (const int status = function(arguments...); status != 0) throw DriverError{name, status};
}

Condition condition_of(int status) {
  switch (status) {
    case 34: return Condition::stub;
    case 100: return Condition::no_gpu;
    case 803: return Condition::kernel_mismatch;
    case 804: return Condition::compat_unsupported;
    default: return Condition::broken;
  }
}

std::string describe(const Library& driver, const DriverError& error) {
  const char* name = nullptr;
  auto* get_name = driver.find<int(int, const char**)>("cuGetErrorName");
  const bool named = get_name != nullptr && get_name(error.status, &name) == 0 && name != nullptr;
  return concat(error.function, " gave error ", error.status, named ? concat(", ", name) : "");
}

Gpu describe_gpu(const Library& driver, int ordinal) {
  constexpr int capability_major = 75;
  constexpr int capability_minor = 76;
  int device = 0;
  unsigned major = 0;
  unsigned minor = 0;
  char name[256] = {};
  std::size_t memory = 0;
  call(driver, "cuDeviceGet", &device, ordinal);
  call(driver, "cuDeviceGetAttribute", &major, capability_major, device);
  call(driver, "cuDeviceGetAttribute", &minor, capability_minor, device);
  call(driver, "cuDeviceGetName", &name[0], static_cast<int>(sizeof name - 1), device);
  call(driver, "cuDeviceTotalMem_v2", &memory, device);
  // Only the second version tells the instances of one GPU apart.
  std::string uuid(16, '\0');
  auto* get_uuid = driver.find<int(char*, int)>("cuDeviceGetUuid_v2");
  if (get_uuid == nullptr || get_uuid(uuid.data(), device) != 0) uuid.clear();
  return {name, {{major, minor}}, memory, uuid};
}

void interrogate(const Library& library, Driver& driver) {
  unsigned version = 0;
  call(library, "cuDriverGetVersion", &version);
  driver.version = decode_version(version);
  call(library, "cuInit", 0U);
  int count = 0;
  call(library, "cuDeviceGetCount", &count);
  for (int i = 0; i < count; ++i) driver.gpus.push_back(describe_gpu(library, i));
  driver.condition = count > 0 ? Condition::usable : Condition::no_gpu;
  if (count <= 0) driver.detail = "it lists no GPU";
}

}  // namespace

Driver probe_driver(const std::string& path) {
  const Library library(path, Library::Stay::for_good);
  Driver driver;
  driver.path = path;
  driver.ptx_forced = environment("CUDA_FORCE_PTX_JIT") == "1";
  const std::string file = real_path(path);
  constexpr std::string_view stem = "libcuda.so.";
  if (name_of(file).starts_with(stem) && name_of(file).find('.', stem.size() + 2) != file.npos) {
    driver.release = name_of(file).substr(stem.size());
  }
  try {
    interrogate(library, driver);
  } catch (const DriverError& error) {
    driver.condition = condition_of(error.status);
    driver.detail = describe(library, error);
  } catch (const Error& error) {
    driver.condition = Condition::broken;
    driver.detail = error.what();
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (driver.condition == Condition::no_gpu && visible != nullptr) {
    driver.detail += concat("; CUDA_VISIBLE_DEVICES is '", visible, "'");
  }
  return driver;
}

std::string probe_room(const std::string& path, int ordinal) {
  constexpr int out_of_memory = 2;
  constexpr int device_unavailable = 46;
  // The kernels of cuDNN and cuBLAS take a few hundred MiB beside the context.
  constexpr std::size_t enough_mebibytes = 512;
  const Library driver(path, Library::Stay::for_good);
  try {
    int device = 0;
    void* context = nullptr;
    std::size_t free = 0;
    std::size_t total = 0;
    call(driver, "cuInit", 0U);
    call(driver, "cuDeviceGet", &device, ordinal);
    call(driver, "cuDevicePrimaryCtxRetain", &context, device);
    call(driver, "cuCtxPushCurrent_v2", context);
    call(driver, "cuMemGetInfo_v2", &free, &total);
    free >>= 20U;
    return free < enough_mebibytes ? concat("a GPU with only ", free, " MiB free") : "";
  } catch (const DriverError& error) {
    if (error.status != out_of_memory && error.status != device_unavailable) return "";
    return concat(error.status == out_of_memory ? "a GPU with no memory for another context"
                                                : "a GPU that another process holds exclusively",
                  " (", describe(driver, error), ")");
  } catch (const Error&) {
    return "";
  }
}

bool has_primary_context(int ordinal) {
  if (!is_loaded(driver_soname)) return false;
  int device = 0;
  unsigned flags = 0;
  int active = 0;
  // Both calls fail, and start nothing, unless the host has initialized the driver.
  const Library driver(driver_soname, Library::Stay::until_closed);
  auto* get = driver.find<int(int*, int)>("cuDeviceGet");
  auto* state = driver.find<int(int, unsigned*, int*)>("cuDevicePrimaryCtxGetState");
  return get != nullptr && state != nullptr && get(&device, ordinal) == 0 &&
         state(device, &flags, &active) == 0 && active != 0;
}

}  // namespace backplane::core::cuda
