cmake_minimum_required(VERSION 3.25)
project(engine LANGUAGES C)

find_package(Kiln 0.1 REQUIRED)
kiln_add_kernel(linear KERNEL linear.cpp SETTINGS m=4096 n=4096 k=4096 TARGETS sm_90a sm_110a)

# The launcher needs no toolkit. Only this program does, to allocate its tensors.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND AND NOT CMAKE_CROSSCOMPILING)
  add_executable(engine main.c)
  target_link_libraries(engine PRIVATE linear CUDA::cudart)
endif()
