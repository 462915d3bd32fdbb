kiln_test(engine_test SOURCES attention_test.cpp invariant_test.cpp layer_test.cpp LIBRARIES kiln_test_rig)
