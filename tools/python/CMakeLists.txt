# The Python package, in python/kiln of the build tree. A wheel's build must have it; others do without
# where Python lacks nanobind.
if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/build/venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/build/venv/bin/python)
endif()
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind 2.12 QUIET CONFIG HINTS ${nanobind_folder})
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The wheel needs nanobind, and Python's headers (python3-dev).")
  endif()
  message(STATUS "No Python with nanobind and headers, so the Python package is not built")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/kiln)
nanobind_add_module(kiln_python NB_SUPPRESS_WARNINGS borrowed.cpp graph.cpp model.cpp module.cpp)
target_link_libraries(kiln_python PRIVATE kiln)
target_compile_definitions(kiln_python PRIVATE KILN_VERSION="${PROJECT_VERSION}")
set_target_properties(kiln_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/lib")

file(GLOB package_files CONFIGURE_DEPENDS kiln/*.py* kiln/_backend)
list(APPEND package_files ${CMAKE_CURRENT_SOURCE_DIR}/kiln/py.typed ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(MAKE_DIRECTORY ${package})
foreach(file IN LISTS package_files)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS kiln_python LIBRARY DESTINATION .)
endif()
