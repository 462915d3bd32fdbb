add_subdirectory(kiln)
if(TARGET kiln_compiler)
  add_subdirectory(kiln-opt)
endif()
