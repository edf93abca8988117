#include <unistd.h>

#include "support/process.hpp"
#include "workers.hpp"

namespace backplane::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class IsolatedGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    if (runtime.devices("cuda").empty()) GTEST_SKIP() << "needs a GPU";
  }

  static int used_mebibytes() {
    return std::stoi(run_process({"nvidia-smi", "--id=0", "--query-gpu=memory.used",
                                  "--format=csv,noheader,nounits"})
                         .out);
  }

  Runtime runtime{fragile_runtime()};
};

TEST_F(IsolatedGpu, GivesRightResultsAfterAnIllegalMemoryAccess) {
  const Relu bystander(runtime.open("cuda", isolated()));
  for (int round = 0; round < 3; ++round) {
    const Relu relu(runtime.open("fragile_gpu", isolated()));
    relu.verify();
    const std::string error = failure_of([&] { relu({trigger(Fault::illegal_access), 0, 0}); });
    EXPECT_THAT(error, AllOf(StartsWith("BP_DEVICE_LOST"), HasSubstr("ILLEGAL_ADDRESS")));
    bystander.verify();
  }
}

TEST_F(IsolatedGpu, KeepsCudaOutOfTheHostAndReturnsAllMemoryWhenClosed) {
  const int before = used_mebibytes();
  {
    const Relu relu(runtime.open("cuda:0", isolated()));
    const Buffer large = relu.device.allocate(std::uint64_t{1} << 30);
    relu.verify();
    EXPECT_GE(used_mebibytes(), before + 1024);
    for (const char* library : {"libcuda", "libcublas", "libcudnn"}) {
      EXPECT_FALSE(has_mapped(getpid(), library)) << library;
    }
  }
  EXPECT_TRUE(eventually([&] { return used_mebibytes() <= before; }));
}

}  // namespace
}  // namespace backplane::testing
