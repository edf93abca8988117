# Only Vulkan's headers are needed, and a compiler that runs on the build machine.
find_path(BACKPLANE_VULKAN_HEADERS vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATHS /usr
          PATH_SUFFIXES include Include CMAKE_FIND_ROOT_PATH_BOTH)
find_program(BACKPLANE_GLSLANG NAMES glslang glslangValidator NAMES_PER_DIR HINTS ENV VULKAN_SDK
             PATH_SUFFIXES bin Bin)
set(glslang_version 0)
set(header_version 0)
if(BACKPLANE_VULKAN_HEADERS AND BACKPLANE_GLSLANG)
  execute_process(COMMAND ${BACKPLANE_GLSLANG} --version OUTPUT_VARIABLE text)
  if(text MATCHES "Glslang Version: [0-9]+:([0-9.]+)")
    set(glslang_version ${CMAKE_MATCH_1})
  endif()
  file(STRINGS ${BACKPLANE_VULKAN_HEADERS}/vulkan/vulkan_core.h text REGEX "^#define VK_HEADER_VERSION ")
  string(REGEX MATCH "[0-9]+$" header_version "${text}")
endif()
if(glslang_version VERSION_LESS 11.8 OR header_version LESS 204)
  message(STATUS "Not building the Vulkan plugin: it needs glslang 11.8 and the headers of Vulkan 1.3 "
                 "(glslang-tools and libvulkan-dev, or the Vulkan SDK)")
  return()
endif()

# The headers suit every target, but in a cross build their neighbours do not.
add_library(backplane_vulkan_headers INTERFACE)
set(headers ${CMAKE_CURRENT_BINARY_DIR}/include)
file(GLOB needed RELATIVE ${BACKPLANE_VULKAN_HEADERS} ${BACKPLANE_VULKAN_HEADERS}/vk_video/*.h)
foreach(header vulkan/vulkan_core.h vulkan/vk_platform.h ${needed})
  configure_file(${BACKPLANE_VULKAN_HEADERS}/${header} ${headers}/${header} COPYONLY)
endforeach()
target_include_directories(backplane_vulkan_headers SYSTEM INTERFACE ${headers})

set(shaders attention attention_decoding attention_splits gather gemm-I32-DOT gemm-I32
            gemm_splits-I32 gemv group_norm kv_cache normalization resampling sliding_windows
            source top_k)
foreach(type F32 F64 I64)
  list(APPEND shaders elementwise-${type} elementwise-${type}-CHAIN elementwise-${type}-FUNCTIONS
       gemm-${type} gemm_splits-${type} reduction-${type} scan-${type} scatter-${type} windows-${type})
endforeach()
set(matrices no)
if(glslang_version VERSION_GREATER_EQUAL 13 AND header_version GREATER_EQUAL 255)
  set(matrices yes)
  list(APPEND shaders attention_matrices gemm_matrices)
else()
  message(STATUS "The Vulkan plugin leaves out cooperative matrices, which make float16 several times "
                 "faster: they need glslang 13 and revision 255 of the headers, and here are "
                 "${glslang_version} and ${header_version}. See docs/vulkan.md.")
endif()

# clang-tidy works on a tree that is only configured, where the SPIR-V is not there yet.
add_library(backplane_vulkan_shaders OBJECT kernels/shaders.cpp)
set_target_properties(backplane_vulkan_shaders PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(backplane_vulkan_shaders PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(backplane_vulkan_shaders PRIVATE Backplane::abi)
include(kernels/shaders.cmake)
backplane_add_shaders(backplane_vulkan_shaders ${shaders})

# All that needs no device. The tests use it too.
add_library(backplane_vulkan_lowering OBJECT
  kernels/elementwise.cpp kernels/layout.cpp
  lower/attention.cpp lower/builder.cpp lower/convolution.cpp lower/elementwise.cpp lower/epilogue.cpp
  lower/gemm.cpp lower/group_norm.cpp lower/kv_cache.cpp lower/lower.cpp lower/lowering.cpp
  lower/matmul.cpp lower/movement.cpp lower/reduction.cpp lower/resampling.cpp lower/schedule.cpp
  lower/tilings.cpp lower/windows.cpp)
target_include_directories(backplane_vulkan_lowering PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(backplane_vulkan_lowering PUBLIC Backplane::abi)
backplane_batch(backplane_vulkan_lowering)

backplane_add_plugin(vulkan VERSION ${PROJECT_VERSION} FAMILY vulkan PRIORITY 90 ABI_MINOR 1
  SOURCES
    plugin.cpp
    runtime/api.cpp runtime/cache_file.cpp runtime/constant.cpp runtime/context.cpp
    runtime/device.cpp runtime/instance.cpp runtime/memory.cpp runtime/pipelines.cpp runtime/plan.cpp
    runtime/queue.cpp runtime/recording.cpp runtime/survey.cpp runtime/system.cpp
    runtime/timeline.cpp runtime/transfer.cpp)
backplane_batch(backplane_vulkan)
set_source_files_properties(runtime/system.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(backplane_vulkan PRIVATE
  backplane_vulkan_headers backplane_vulkan_lowering backplane_vulkan_shaders ${CMAKE_DL_LIBS})
string(CONCAT settings
  "\\\"compiler\\\":\\\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\\\",\\\"type\\\":\\\"$<CONFIG>\\\","
  "\\\"glslang\\\":\\\"${glslang_version}\\\",\\\"cooperative_matrices\\\":\\\"${matrices}\\\"")
target_compile_definitions(backplane_vulkan PRIVATE "BP_VULKAN_BUILD=\"${settings}\"")
