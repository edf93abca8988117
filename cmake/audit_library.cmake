# A script that fails if LIBRARY has anything that clashes with a host, keeps it mapped after it is
# unloaded, or runs at exit. EXPORTS matches its API, and the file OBJECT_LIST names our own objects
# in it, since what a vendor's static library registers is not ours to forbid.
cmake_minimum_required(VERSION 3.25)

function(lines_of result)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C ${ARGN}
                  OUTPUT_VARIABLE text ERROR_QUIET COMMAND_ERROR_IS_FATAL ANY)
  # Brackets and semicolons would change how the text splits into a list.
  string(REGEX REPLACE "[][;]" " " text "${text}")
  string(REPLACE "\n" ";" text "${text}")
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

set(faults "")

if(LIBRARY MATCHES "\\.dll$")
  include(${CMAKE_CURRENT_LIST_DIR}/audit_pe.cmake)
else()
  include(${CMAKE_CURRENT_LIST_DIR}/audit_elf.cmake)
endif()

if(faults)
  list(JOIN faults "\n  " faults)
  message(FATAL_ERROR " ${LIBRARY}\n  ${faults}")
endif()
