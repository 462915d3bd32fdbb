add_subdirectory(kiln)
