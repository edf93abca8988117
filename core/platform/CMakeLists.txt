# The headers here name no operating system. Each system's folder implements them, and posix/ has what
# Linux and macOS share. formats/ reads any system's libraries on any system.

# `os` is files, processes and limits, of which the parts above the core link their own copy.
set(os channel.cpp file.cpp text.cpp)
set(core cpuid.cpp formats/mach_o.cpp formats/pe.cpp formats/window.cpp)
if(WIN32)
  list(APPEND os
    windows/atomic_file.cpp windows/channel.cpp windows/child_process.cpp windows/file.cpp
    windows/fork.cpp windows/guarded_pages.cpp windows/interrupt.cpp windows/limits.cpp
    windows/resources.cpp windows/supervisor.cpp windows/terminal.cpp windows/thread.cpp
    windows/win32.cpp)
  list(APPEND core
    copied_image.cpp windows/exit_hook.cpp windows/futex.cpp windows/library.cpp
    windows/module.cpp windows/private_copy.cpp windows/private_file.cpp windows/shared_memory.cpp
    windows/system.cpp)
  set(resident windows/resident.cpp)
else()
  list(APPEND os
    posix/atomic_file.cpp posix/channel.cpp posix/child_process.cpp posix/descriptor.cpp
    posix/file.cpp posix/fork.cpp posix/guarded_pages.cpp posix/interrupt.cpp posix/resources.cpp
    posix/supervisor.cpp posix/system_error.cpp posix/terminal.cpp)
  list(APPEND core posix/exit_hook.cpp posix/library.cpp posix/private_file.cpp
    posix/shared_memory.cpp posix/system.cpp posix/thread.cpp)
  if(APPLE)
    list(APPEND os darwin/limits.cpp darwin/process.cpp)
    list(APPEND core darwin/library.cpp darwin/processor.cpp)
    set(resident darwin/resident.cpp)
  else()
    list(APPEND os linux/cgroup.cpp linux/process.cpp)
    list(APPEND core linux/elf.cpp linux/library.cpp linux/processor.cpp)
  endif()
  if(APPLE OR BACKPLANE_PLAIN_POSIX)
    list(APPEND os posix/orphans.cpp)
    list(APPEND core copied_image.cpp posix/futex.cpp posix/nameless_memory.cpp
      posix/private_copy.cpp)
  else()
    list(APPEND os linux/orphans.cpp)
    list(APPEND core linux/futex.cpp linux/image.cpp linux/nameless_memory.cpp)
  endif()
endif()

add_library(backplane_os STATIC ${os})
target_include_directories(backplane_os PUBLIC ${PROJECT_SOURCE_DIR}/core)
target_compile_definitions(backplane_os PRIVATE BACKPLANE_VERSION="${PROJECT_VERSION}")
target_link_libraries(backplane_os PUBLIC Backplane::abi Threads::Threads ${CMAKE_DL_LIBS}
                      "$<$<PLATFORM_ID:Windows>:ntdll;synchronization>")
backplane_batch(backplane_os)

target_link_libraries(backplane_core PUBLIC backplane_os)
target_sources(backplane_core PRIVATE ${core})

# What keeps a library mapped, where the linker has no option for it.
if(resident)
  add_library(backplane_resident OBJECT ${resident})
endif()
