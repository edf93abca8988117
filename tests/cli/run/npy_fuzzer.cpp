// A libFuzzer target: any bytes give an Error, or a tensor that survives writing and reading.
//
//   clang++ -std=c++20 -g -O1 -fsanitize=fuzzer,address,undefined -Iabi/include -Icli
//       tests/cli/run/npy_fuzzer.cpp cli/run/npy.cpp -o npy_fuzzer

#include <cstdlib>

#include "run/npy.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace backplane;
  cli::HostTensor tensor;
  try {
    tensor = cli::parse_npy({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
    return 0;
  }
  const cli::HostTensor again = cli::parse_npy(concat(cli::npy_header(tensor.type), tensor.view()));
  if (again.type != tensor.type || again.bytes != tensor.bytes) std::abort();
  return 0;
}
