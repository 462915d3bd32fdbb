kiln_test(endurance_test SOURCES endurance_test.cpp LIBRARIES kiln kiln_mocks)
