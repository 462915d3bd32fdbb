add_library(kiln_runtime_headers INTERFACE)
target_include_directories(kiln_runtime_headers INTERFACE include ${PROJECT_SOURCE_DIR})

add_subdirectory(sim)
