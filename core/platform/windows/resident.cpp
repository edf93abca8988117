// The DLL that has this file is never unmapped, whatever FreeLibrary is told.
#include <windows.h>

namespace {

[[gnu::constructor]] void stay_resident() {
  HMODULE self = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                     reinterpret_cast<LPCWSTR>(&stay_resident), &self);
}

}  // namespace
