// A program with failing_new.cpp replaces operator new. See backplane_add_allocation_test.
#pragma once

#include <atomic>

namespace backplane::testing {

/// Counts down with each of this thread's allocations, and the one that makes it 0 fails.
inline thread_local long until_failure = 0;
inline thread_local long allocations = 0;
inline std::atomic<long> live{0};

}  // namespace backplane::testing
