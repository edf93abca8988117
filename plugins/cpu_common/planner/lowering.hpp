#pragma once

#include <backplane/kit/backend.hpp>

#include "device/resources.hpp"
#include "planner/program.hpp"

namespace backplane::cpu {

/// Why `lower` cannot take the node; empty if it can.
std::string why_not(NodeView node);

Program lower(Resources& resources, GraphView graph, Span<kit::Constant* const> constants);

}  // namespace backplane::cpu
