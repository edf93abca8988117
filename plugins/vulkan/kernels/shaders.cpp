#include "kernels/shaders.hpp"

#include <iterator>

namespace backplane::vulkan {
namespace {

struct Shader {
  std::string_view name;
  const std::uint32_t* code;
  std::size_t words;
};

#include "shaders.inc"

}  // namespace

Span<const std::uint32_t> shader_code(std::string_view name) {
  for (const Shader& shader : all_shaders) {
    if (shader.name == name) return {shader.code, shader.words};
  }
  return {};
}

}  // namespace backplane::vulkan
