#include "loader/load.hpp"

#include <cstdio>
#include <cstring>

#include "loader/table.hpp"
#include "platform/library.hpp"
#include "runtime/services.hpp"

namespace backplane::core {
namespace {

constexpr std::uint32_t max_devices = 256;

void require_intact(const Image& image) {
  if (image.intact()) return;
  refuse(codes::file_changed, "the file that was vetted", "one that has changed since");
}

/// The linker knows a sealed copy by a name that means nothing to people.
[[noreturn]] void refuse_link(const LinkError& error, const std::string& alias,
                              const std::string& path) {
  std::string found = error.what();
  for (std::size_t at = 0; (at = found.find(alias, at)) != found.npos; at += path.size()) {
    found.replace(at, alias.size(), path);
  }
  switch (error.kind()) {
    case LinkError::Kind::missing_library:
      refuse(codes::dependency_missing, "every library that it links", found);
    case LinkError::Kind::missing_symbol:
      refuse(codes::symbol_missing, "every symbol that it uses", found);
    default: refuse(codes::load_failed, "a library that the dynamic linker takes", found);
  }
}

/// Calls a function of the table whose last parameter is its error.
template <class Call>
void attempt(const Code& code, const std::string& required, Call&& call) {
  const FloatModeKeeper keeper;
  bp_error error{};
  bp_status status = BP_FAILED;
  const auto thrown = [&](const char* text) {
    std::snprintf(error.text, sizeof error.text, "an exception left the plugin: %s", text);
  };
  capture_status([&] { status = call(&error); }, thrown);
  if (status == BP_OK) return;
  const std::string text(error.text, strnlen(error.text, sizeof error.text));
  const bool busy = status == BP_OUT_OF_MEMORY || status == BP_IN_USE;
  throw Refusal({busy ? codes::device_busy : code, required,
                 text.empty() ? concat("status ", status, ", with no message") : text},
                status);
}

}  // namespace

Message LoadOrder::encode() const {
  require_intact(*image);
  Message message{"load", image->path(), image->in_place() ? "in place" : "sealed",
                  image->copy_path(), files.driver};
  message.insert(message.end(), files.libraries.begin(), files.libraries.end());
  return message;
}

LoadOrder LoadOrder::decode(const Message& message, Descriptor image) {
  const bool in_place = message.at(2) == "in place";
  return {std::make_shared<Image>(message.at(1), File(std::move(image)), in_place, message.at(3)),
          {message.at(4), {message.begin() + 5, message.end()}}};
}

LoadedPlugin::LoadedPlugin(const LoadOrder& order, std::shared_ptr<Services> services)
    : services_(std::move(services)), image_(order.image) {
  require_intact(*image_);
  const LibraryFile file = read_plugin_file(image_->file());
  const Manifest manifest = read_manifest(file);
  name = manifest.name;
  family = manifest.family;

  const std::string alias = image_->load_name();
  try {
    if (manifest.needs) manifest.needs->load(order.files);
    library_ = std::make_unique<Library>(alias, Library::Stay::until_closed, image_->path());
  } catch (const LinkError& error) {
    refuse_link(error, alias, image_->path());
  }
  // Other people's libraries leave threads and exit handlers behind, so they are never unmapped.
  for (const std::string& dependency : file.needed) keep_loaded(dependency);

  auto* entry = library_->find<const bp_plugin_table*()>(BP_PLUGIN_ENTRY_NAME);
  if (entry == nullptr) {
    refuse(codes::symbol_missing, "the entry point " BP_PLUGIN_ENTRY_NAME, "no such export");
  }
  const bp_plugin_table* offered = nullptr;
  attempt(codes::table_invalid, "an entry point that returns", [&](bp_error* /*error*/) {
    offered = entry();
    return BP_OK;
  });
  table = read_table(offered, manifest);
  log("load");
}

LoadedPlugin::~LoadedPlugin() {
  if (started_) {
    log("stop");
    const FloatModeKeeper keeper;
    table.stop(instance);
  }
  log("unload");
}

void LoadedPlugin::log(const char* event) const noexcept {
  char text[128];
  std::snprintf(text, sizeof text, "%s plugin %s", event, name.c_str());
  services_->log(BP_LOG_INFO, text);
}

void LoadedPlugin::start() {
  attempt(codes::start_failed, "a plugin that starts", [&](bp_error* error) {
    const bp_status status = table.start(&services_->table(), &instance, error);
    started_ = status == BP_OK;
    if (started_) extensions = read_extensions(table, instance);
    return status;
  });
}

std::vector<bp_device_description> LoadedPlugin::list_devices() const {
  constexpr std::uint32_t stride = sizeof(bp_device_description);
  std::vector<bp_device_description> devices(max_devices, {stride, 0, 0, {}});
  std::uint32_t count = 0;
  attempt(codes::no_devices, "a list of devices", [&](bp_error* error) {
    return table.list_devices(instance, devices.data(), stride, max_devices, &count, error);
  });
  if (count == 0) refuse(codes::no_devices, "at least one device", "a plugin that lists none");
  devices.resize(std::min(count, max_devices));
  for (bp_device_description& device : devices) {
    device.size = stride;
    device.name[sizeof device.name - 1] = '\0';
    if ((device.traits & BP_TRAIT_HOST_MEMORY) != 0 && !extensions.host_memory) {
      refuse(codes::table_invalid, "a complete " BP_EXTENSION_HOST_MEMORY " table",
             "a device with BP_TRAIT_HOST_MEMORY, but no such table");
    }
  }
  return devices;
}

void LoadedPlugin::self_test(std::uint32_t device) const {
  attempt(codes::self_test_failed, concat("a self-test that passes on device ", device),
          [&](bp_error* error) { return table.self_test(instance, device, error); });
}

std::shared_ptr<LoadedPlugin> load(const LoadOrder& order, std::shared_ptr<Services> services) {
  auto plugin = std::make_shared<LoadedPlugin>(order, std::move(services));
  plugin->start();
  return plugin;
}

}  // namespace backplane::core
