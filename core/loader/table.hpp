// Checks on the tables that a loaded plugin hands over.
#pragma once

#include "loader/manifest.hpp"
#include "loader/plugin.hpp"

namespace backplane::core {

/// Throws a Refusal unless the table is complete and agrees with the manifest.
void check_table(const bp_plugin_table* table, const Manifest& manifest);

Extensions find_extensions(const bp_plugin_table& table, bp_plugin* instance);

}  // namespace backplane::core
