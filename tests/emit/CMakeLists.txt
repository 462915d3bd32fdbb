kiln_test(printer_test SOURCES printer_test.cpp LIBRARIES kiln_compiler kiln_schedule kiln_nvrtc kiln_sim)
