#include <backplane/kit/plugin_table.hpp>

#include "device/backend.hpp"

BP_DEFINE_PLUGIN { return backplane::kit::plugin_table<backplane::cpu::Backend>(); }
