#pragma once

/// The environment variable with the directories that come first for any library. Windows has none
/// but PATH, which holds whatever any installer once put there.
#if defined(_WIN32)
#define BACKPLANE_SEARCH_VARIABLE "BACKPLANE_DLL_PATH"
#elif defined(__APPLE__)
#define BACKPLANE_SEARCH_VARIABLE "DYLD_LIBRARY_PATH"
#else
#define BACKPLANE_SEARCH_VARIABLE "LD_LIBRARY_PATH"
#endif
