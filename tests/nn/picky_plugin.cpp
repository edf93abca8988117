// cpu_generic under another name, with limits and faults that a test sets through the environment:
//
//   PICKY_DECLINES       the numbers of the operators to decline, as in ",4,40,"
//   PICKY_REFUSES_PLANS  if set, no plan can be prepared
//   PICKY_FAULT          a status for every run to fail with
//
// With PICKY_TRAITS at 0 it claims no host memory, and so stands in for a GPU.
#include <backplane/plugin.h>

#include <backplane/abi/graph_view.hpp>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "../support/system.hpp"

namespace {

using namespace backplane;

bp_plugin_table inner;
bp_plugin_table outer;

bp_status list_devices(bp_plugin* plugin, bp_device_description* devices, uint32_t stride,
                       uint32_t capacity, uint32_t* count, bp_error* error) {
  const bp_status status = inner.list_devices(plugin, devices, stride, capacity, count, error);
  if (capacity > 0) devices->traits = PICKY_TRAITS;
  return status;
}

bp_status supports(bp_plugin_device* device, const bp_graph* graph, bp_verdict* verdicts,
                   uint32_t stride, bp_error* error) {
  const bp_status status = inner.supports(device, graph, verdicts, stride, error);
  const char* declined = std::getenv("PICKY_DECLINES");
  for (const NodeView node : GraphView(*graph)) {
    if (declined == nullptr ||
        std::strstr(declined, concat(',', node.op(), ',').c_str()) == nullptr)
      continue;
    *reinterpret_cast<bp_verdict*>(reinterpret_cast<char*>(verdicts) +
                                   std::size_t{node.index()} * stride) = {0, "not today"};
  }
  return status;
}

template <class... Arguments>
bp_status prepare(Arguments... arguments) {
  return std::getenv("PICKY_REFUSES_PLANS") != nullptr ? BP_FAILED : inner.prepare(arguments...);
}

bp_status run(bp_plugin_plan* plan, const bp_plugin_binding* inputs,
              const bp_plugin_binding* outputs, bp_ticket* ticket, bp_error* error) {
  const char* fault = std::getenv("PICKY_FAULT");
  return fault != nullptr ? std::atoi(fault) : inner.run(plan, inputs, outputs, ticket, error);
}

}  // namespace

BP_DEFINE_PLUGIN {
  // Tests load this plugin in place, so that it can tell where the build tree is.
  using namespace backplane::testing;
  const auto root = std::filesystem::path(library_at(&inner)).parent_path() / "../..";
  void* library = nullptr;
  for (const char* directory : {"lib", "bin"}) {
    const auto file = root / directory / "backplane/libbackplane_cpu_generic" SO;
    if (library == nullptr) library = open_library(file.lexically_normal().string());
  }
  if (library == nullptr) return nullptr;
  outer = inner = *reinterpret_cast<bp_plugin_entry>(find_symbol(library, BP_PLUGIN_ENTRY_NAME))();
  outer.name = BP_PLUGIN_NAME;
  outer.version = BP_PLUGIN_VERSION;
  outer.list_devices = list_devices;
  outer.supports = supports;
  outer.prepare = prepare;
  outer.run = run;
  return &outer;
}
