# The blocks use the Python package, which a build with sanitizers lacks.
if(KILN_SANITIZE)
  return()
endif()

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
foreach(page IN LISTS pages)
  cmake_path(GET page STEM name)
  add_test(NAME manual.${name} COMMAND ${test_python} ${CMAKE_CURRENT_SOURCE_DIR}/snippets.py ${PROJECT_BINARY_DIR} ${page})
endforeach()
add_test(NAME manual.operations COMMAND ${test_python} ${CMAKE_CURRENT_SOURCE_DIR}/operations.py)
