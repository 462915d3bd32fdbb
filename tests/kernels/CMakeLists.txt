kiln_test(stock_test SOURCES stock_test.cpp LIBRARIES kiln)
kiln_test(driver_test SOURCES driver_test.cpp LIBRARIES kiln kiln_cuda_headers)

# The references and the sweep of partitions are too slow without optimization.
add_library(kiln_test_rig STATIC rig.cpp)
target_link_libraries(kiln_test_rig PUBLIC kiln kiln_test_main)
set_source_files_properties(rig.cpp partition_test.cpp PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)

kiln_test(quantized_test SOURCES quantized_test.cpp packed_sum_test.cpp weight_format_test.cpp LIBRARIES kiln_test_rig)
kiln_test(planner_test SOURCES planner_test.cpp partition_test.cpp chip_test.cpp advice_test.cpp
  LIBRARIES kiln_test_rig)
kiln_test(case_test SOURCES pipeline_test.cpp tensor_test.cpp number_test.cpp split_test.cpp spread_test.cpp
          caching_test.cpp unaligned_test.cpp LIBRARIES kiln_test_rig)
foreach(name limit_test mutation_test variant_test inference_test agreement_test expectation_test)
  kiln_test(${name} SOURCES ${name}.cpp LIBRARIES kiln_test_rig)
endforeach()
kiln_test(random_test SOURCES random_test.cpp program_test.cpp LIBRARIES kiln_test_rig)
kiln_test(product_test SOURCES product_test.cpp own_key_test.cpp ring_test.cpp team_test.cpp epilogue_test.cpp
  edge_test.cpp LIBRARIES kiln_test_rig)
kiln_test(algorithm_test SOURCES atomic_test.cpp scan_test.cpp selection_test.cpp while_test.cpp word_test.cpp
  LIBRARIES kiln_test_rig)
kiln_test(primitive_test SOURCES conv_test.cpp index_test.cpp profile_test.cpp slice_test.cpp
  everyday_test.cpp stencil_test.cpp flat_test.cpp
  LIBRARIES kiln_test_rig nlohmann_json::nlohmann_json)
