# find_package(Kiln) gives the library Kiln::kiln, the program Kiln::command and the function kiln_add_kernel.
get_filename_component(Kiln_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET Kiln::kiln)
  add_library(Kiln::kiln SHARED IMPORTED)
  set_target_properties(Kiln::kiln PROPERTIES
    IMPORTED_LOCATION "${Kiln_PREFIX}/lib/libkiln.so"
    IMPORTED_SONAME libkiln.so
    INTERFACE_INCLUDE_DIRECTORIES "${Kiln_PREFIX}/include"
    INTERFACE_COMPILE_FEATURES cxx_std_20)
  add_executable(Kiln::command IMPORTED)
  set_target_properties(Kiln::command PROPERTIES IMPORTED_LOCATION "${Kiln_PREFIX}/bin/kiln")
endif()

include("${CMAKE_CURRENT_LIST_DIR}/KilnKernel.cmake")
