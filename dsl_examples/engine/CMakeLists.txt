# First write the model: python model.py cache.onnx
cmake_minimum_required(VERSION 3.25)
project(decode LANGUAGES C)

find_package(Kiln 0.1 REQUIRED)
kiln_add_model(cache MODEL cache.onnx SETTINGS batch=2 past=0..63:16 IN_PLACE TARGETS sm_90a sm_110a)

# The engine needs no toolkit. Only this program does, to allocate its tensors.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  add_executable(decode main.c)
  target_link_libraries(decode PRIVATE cache CUDA::cuda_driver)
endif()
