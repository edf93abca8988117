#pragma once

#include <backplane/abi/span.hpp>
#include <cstdint>
#include <string_view>

namespace backplane::vulkan {

/// The SPIR-V of the shader with that name; empty if this build has none.
Span<const std::uint32_t> shader_code(std::string_view name);

}  // namespace backplane::vulkan
