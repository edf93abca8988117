// Each target defines PROPERTY as one check of properties.hpp.
#include "properties.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  backplane::core::properties::PROPERTY({data, size});
  return 0;
}
