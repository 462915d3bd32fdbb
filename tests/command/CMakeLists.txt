add_library(pretend_gpu MODULE pretend_gpu.cpp)
target_link_libraries(pretend_gpu PRIVATE kiln)
set_target_properties(pretend_gpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mocks)

add_test(NAME command_test
  COMMAND ${PROJECT_SOURCE_DIR}/build/venv/bin/python ${CMAKE_CURRENT_SOURCE_DIR}/command_test.py $<TARGET_FILE:kiln_command> $<TARGET_FILE:pretend_gpu>)
add_test(NAME shipping_test
  COMMAND ${test_python} ${CMAKE_CURRENT_SOURCE_DIR}/shipping_test.py $<TARGET_FILE:kiln_command> $<TARGET_FILE:pretend_gpu>)

add_test(NAME fit_test COMMAND ${test_python} ${CMAKE_CURRENT_SOURCE_DIR}/fit_test.py $<TARGET_FILE:cost_probe>)

# The hardware check, on the simulator. A seed makes that contract and approximate as a GPU may.
add_test(NAME check_numbers COMMAND kiln_command check numbers programs --device sim --seed 1 --samples 3)
add_test(NAME check_numbers_on_tcgen05 COMMAND kiln_command check numbers --device sim --seed 2 --target sm_100a)
add_test(NAME check_schedules COMMAND kiln_command check schedules --device sim --seed 1 --samples 1)
