#pragma once

namespace backplane::core {

/// Makes `hook` the first thing that runs at exit. A vendor library registers its own teardown at
/// first use, so this is called again after anything that may have been one. The hook may run
/// twice.
void renew_exit_hook(void (*hook)()) noexcept;

}  // namespace backplane::core
