# kiln_add_kernel(NAME KERNEL <stock kernel, FILE.cpp or FILE.cpp:NAME> TARGETS <target>...
#                 [SETTINGS <NAME=VALUE>...] [SCHEDULE <keys>] [RECORDS <file>])
#
# Adds the static C library NAME, which `kiln build` writes. Its header NAME.h declares NAME_launch.
function(kiln_add_kernel name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "KERNEL;SCHEDULE;RECORDS" "SETTINGS;TARGETS")
  if(NOT ARG_KERNEL OR NOT ARG_TARGETS OR ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "kiln_add_kernel takes NAME KERNEL ... TARGETS ... [SETTINGS ...] [SCHEDULE ...] [RECORDS ...]")
  endif()
  if(NOT CMAKE_C_COMPILER_LOADED)
    message(FATAL_ERROR "kiln_add_kernel writes C, so add C to the project's LANGUAGES")
  endif()

  list(JOIN ARG_TARGETS "," targets)
  set(options --name ${name} --target ${targets})
  if(ARG_SCHEDULE)
    list(APPEND options --schedule "${ARG_SCHEDULE}")
  endif()
  # Without RECORDS, the result must not depend on what this machine's user has tuned.
  set(records "")
  if(ARG_RECORDS)
    get_filename_component(records "${ARG_RECORDS}" ABSOLUTE)
    list(APPEND options --records "${records}")
  else()
    list(APPEND options --records none)
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.kiln")
  add_custom_command(
    OUTPUT "${folder}/${name}.c" "${folder}/${name}.h"
    COMMAND "$<TARGET_FILE:Kiln::command>" build "${ARG_KERNEL}" ${ARG_SETTINGS} ${options} -o "${folder}"
            --depfile "${folder}/${name}.d"
    DEPENDS Kiln::command "$<TARGET_FILE:Kiln::kiln>" ${records}
    DEPFILE "${folder}/${name}.d"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Building the kernel ${name} for ${targets}"
    VERBATIM)
  add_library(${name} STATIC "${folder}/${name}.c")
  set_target_properties(${name} PROPERTIES C_STANDARD 11 POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${name} SYSTEM INTERFACE "${folder}")
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS} pthread)
endfunction()
