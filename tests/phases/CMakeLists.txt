kiln_test(phase_test SOURCES launch_test.cpp order_test.cpp refusal_test.cpp LIBRARIES kiln_test_rig)
