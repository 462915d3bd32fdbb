find_program(KILN_FILECHECK FileCheck HINTS /usr/lib/llvm-22/bin REQUIRED)
cmake_path(GET KILN_FILECHECK PARENT_PATH llvm_tools)

# A file's `// RUN:` lines are shell commands, in which %s is the file.
file(GLOB_RECURSE inputs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.mlir)
foreach(input IN LISTS inputs)
  add_test(NAME ir/${input} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${CMAKE_CURRENT_SOURCE_DIR}/${input})
  set_tests_properties(ir/${input} PROPERTIES ENVIRONMENT_MODIFICATION
    "PATH=path_list_prepend:${llvm_tools};PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
endforeach()
