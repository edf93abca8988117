// The library that has this file is never unmapped, whatever dlclose is told.
#include <dlfcn.h>

namespace {

[[gnu::constructor]] void stay_resident() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&stay_resident), &self) == 0) return;
  dlopen(self.dli_fname, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD | RTLD_NODELETE);
}

}  // namespace
