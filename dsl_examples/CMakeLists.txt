if(NOT TARGET kiln)
  return()
endif()

# Each example checks itself: on the GPU if there is one, and otherwise in the simulator.
file(GLOB examples CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS examples)
  cmake_path(GET source STEM example)
  add_executable(${example} ${source})
  target_link_libraries(${example} PRIVATE Kiln::kiln)
  add_test(NAME ${example} COMMAND ${example})
endforeach()

foreach(target sm_80 sm_87 sm_100a sm_120)
  foreach(example 02_bias_silu 03_swiglu 04_softmax)
    add_test(NAME ${example}.${target} COMMAND ${example})
    set_tests_properties(${example}.${target} PROPERTIES ENVIRONMENT KILN_DEVICE=sim:${target})
  endforeach()
endforeach()

foreach(target sm_80 sm_100a sm_110a)
  foreach(example 07_rotary_cache 08_cross_entropy 09_linear_attention)
    add_test(NAME ${example}.${target} COMMAND ${example})
    set_tests_properties(${example}.${target} PROPERTIES ENVIRONMENT KILN_DEVICE=sim:${target})
  endforeach()
endforeach()

# Its register budgets and its ring are written for Hopper and for data-centre Blackwell.
set_tests_properties(06_explicit_roles PROPERTIES SKIP_REGULAR_EXPRESSION "which sm_8. lacks;but sm_12. has")
foreach(target sm_100a sm_110a)
  add_test(NAME 06_explicit_roles.${target} COMMAND 06_explicit_roles)
  set_tests_properties(06_explicit_roles.${target} PROPERTIES ENVIRONMENT KILN_DEVICE=sim:${target})
endforeach()

add_test(NAME 05_gemm_variants.sm_110a COMMAND 05_gemm_variants --target sm_110a)
set_tests_properties(05_gemm_variants.sm_110a PROPERTIES FAIL_REGULAR_EXPRESSION refused)

add_executable(llama llama/main.cpp)
target_link_libraries(llama PRIVATE Kiln::kiln nlohmann_json::nlohmann_json)
# Its time goes to the device, and JSON is slow to optimize.
target_compile_options(llama PRIVATE -O0)
