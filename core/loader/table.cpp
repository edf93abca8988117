#include "loader/table.hpp"

#include <cstring>
#include <iterator>

#include "platform/system.hpp"

namespace backplane::core {
namespace {

using Function = void (*)();

/// What every minor version has, in the table's order.
constexpr const char* required_functions[] = {"start",
                                              "stop",
                                              "self_test",
                                              "list_devices",
                                              "open_device",
                                              "close_device",
                                              "open_queue",
                                              "close_queue",
                                              "wait",
                                              "allocate",
                                              "free",
                                              "copy",
                                              "create_constant",
                                              "release_constant",
                                              "supports",
                                              "prepare",
                                              "run",
                                              "release_plan",
                                              "find_extension"};

constexpr std::size_t first_function = offsetof(bp_plugin_table, start);
constexpr std::size_t shortest_table =
    first_function + std::size(required_functions) * sizeof(Function);
static_assert(shortest_table == offsetof(bp_plugin_table, find_extension) + sizeof(Function));

bool is_set(const void* table, std::size_t offset) {
  Function function = nullptr;
  std::memcpy(&function, static_cast<const char*>(table) + offset, sizeof function);
  return function != nullptr;
}

std::string identity(const char* name, const char* version, unsigned major, unsigned minor) {
  const auto shown = [](const char* text) {
    return text != nullptr ? std::string(text, strnlen(text, 256)) : "(null)";
  };
  return concat(shown(name), ' ', shown(version), " of ABI ", major, '.', minor);
}

/// An extension is its size, and then nothing but functions.
template <class Extension>
void take(const void* offered, const Extension*& slot) {
  const auto* extension = static_cast<const Extension*>(offered);
  if (extension == nullptr || extension->size < sizeof(Extension)) return;
  for (std::size_t at = sizeof(Function); at < sizeof(Extension); at += sizeof(Function)) {
    if (!is_set(extension, at)) return;
  }
  slot = extension;
}

}  // namespace

void check_table(const bp_plugin_table* table, const Manifest& manifest) {
  if (table == nullptr) refuse(Code::table_invalid, "a table", "an entry point that gives NULL");
  if (table->size < shortest_table) {
    refuse(Code::table_invalid, concat("a table of at least ", shortest_table, " bytes"),
           concat("one of ", table->size, " bytes"));
  }
  const std::string promised = identity(manifest.name.c_str(), manifest.version_text.c_str(),
                                        manifest.abi_major, manifest.abi_minor);
  const std::string found =
      identity(table->name, table->version, table->abi_major, table->abi_minor);
  if (found != promised) {
    refuse(Code::manifest_mismatch, concat("a table for ", promised, ", as in the manifest"),
           "one for " + found);
  }
  std::vector<std::string> unset;
  for (std::size_t i = 0; i < std::size(required_functions); ++i) {
    if (!is_set(table, first_function + i * sizeof(Function))) {
      unset.emplace_back(required_functions[i]);
    }
  }
  if (!unset.empty()) {
    refuse(Code::table_invalid, "every function of the table", "NULL for " + join(unset, ", "));
  }
}

Extensions find_extensions(const bp_plugin_table& table, bp_plugin* instance) {
  const auto offered = [&](const char* name) { return table.find_extension(instance, name); };
  Extensions extensions;
  take(offered(BP_EXTENSION_HOST_MEMORY), extensions.host_memory);
  take(offered(BP_EXTENSION_DEVICE_MEMORY), extensions.device_memory);
  take(offered(BP_EXTENSION_STREAMS), extensions.streams);
  take(offered(BP_EXTENSION_EVENTS), extensions.events);
  take(offered(BP_EXTENSION_MEMORY_CONTROL), extensions.memory_control);
  take(offered(BP_EXTENSION_CANCEL), extensions.cancel);
  take(offered(BP_EXTENSION_PROFILE), extensions.profile);
  return extensions;
}

}  // namespace backplane::core
