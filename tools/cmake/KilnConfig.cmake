# find_package(Kiln) gives the libraries Kiln::kiln and Kiln::engine, the program Kiln::command, and the functions
# kiln_add_kernel and kiln_add_model. To cross-compile, set Kiln_ENGINE_LIBRARY to the target's libkiln_engine.so.
get_filename_component(Kiln_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET Kiln::kiln)
  add_library(Kiln::kiln SHARED IMPORTED)
  set_target_properties(Kiln::kiln PROPERTIES
    IMPORTED_LOCATION "${Kiln_PREFIX}/lib/libkiln.so"
    IMPORTED_SONAME libkiln.so
    INTERFACE_INCLUDE_DIRECTORIES "${Kiln_PREFIX}/include"
    INTERFACE_COMPILE_FEATURES cxx_std_20)
  if(NOT Kiln_ENGINE_LIBRARY)
    set(Kiln_ENGINE_LIBRARY "${Kiln_PREFIX}/lib/libkiln_engine.so")
  endif()
  add_library(Kiln::engine SHARED IMPORTED)
  set_target_properties(Kiln::engine PROPERTIES
    IMPORTED_LOCATION "${Kiln_ENGINE_LIBRARY}"
    IMPORTED_SONAME libkiln_engine.so
    INTERFACE_INCLUDE_DIRECTORIES "${Kiln_PREFIX}/include")
  add_executable(Kiln::command IMPORTED)
  set_target_properties(Kiln::command PROPERTIES IMPORTED_LOCATION "${Kiln_PREFIX}/bin/kiln")
endif()

include("${CMAKE_CURRENT_LIST_DIR}/KilnKernel.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/KilnModel.cmake")
