# kiln_add_model(NAME MODEL <FILE.onnx> TARGETS <target>...
#                [SETTINGS <SIZE=RANGE or dtype=TYPE>...] [IN_PLACE] [RECORDS <file>])
#
# Has `kiln build` write NAME.TARGET.engine for each target, into the current binary folder. A program that
# links NAME gets Kiln::engine, and is built after the engines. NAME's property KILN_ENGINES lists their paths.
function(kiln_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "IN_PLACE" "MODEL;RECORDS" "SETTINGS;TARGETS")
  if(NOT ARG_MODEL OR NOT ARG_TARGETS OR ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "kiln_add_model takes NAME MODEL ... TARGETS ... [SETTINGS ...] [IN_PLACE] [RECORDS ...]")
  endif()

  get_filename_component(model "${ARG_MODEL}" ABSOLUTE)
  set(options --name ${name})
  if(ARG_IN_PLACE)
    list(APPEND options --in-place)
  endif()
  # Without RECORDS, the result must not depend on what this machine's user has tuned.
  set(records "")
  if(ARG_RECORDS)
    get_filename_component(records "${ARG_RECORDS}" ABSOLUTE)
    list(APPEND options --records "${records}")
  else()
    list(APPEND options --records none)
  endif()

  set(engines "")
  list(REMOVE_DUPLICATES ARG_TARGETS)
  foreach(target IN LISTS ARG_TARGETS)
    if(NOT target MATCHES "^sm_[0-9]+a?$")
      message(FATAL_ERROR "kiln_add_model takes each target by its name, such as sm_90a, and not '${target}'")
    endif()
    set(engine "${CMAKE_CURRENT_BINARY_DIR}/${name}.${target}.engine")
    add_custom_command(
      OUTPUT "${engine}"
      COMMAND "$<TARGET_FILE:Kiln::command>" build "${model}" ${ARG_SETTINGS} ${options} --target ${target}
              -o "${CMAKE_CURRENT_BINARY_DIR}" --depfile "${engine}.d"
      DEPENDS Kiln::command "$<TARGET_FILE:Kiln::kiln>" "${model}" ${records}
      DEPFILE "${engine}.d"
      COMMENT "Building the model ${name} for ${target}"
      VERBATIM)
    list(APPEND engines "${engine}")
  endforeach()
  add_library(${name} INTERFACE ${engines})
  target_link_libraries(${name} INTERFACE Kiln::engine)
  set_target_properties(${name} PROPERTIES KILN_ENGINES "${engines}")
endfunction()
