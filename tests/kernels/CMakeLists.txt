kiln_test(stock_test SOURCES stock_test.cpp LIBRARIES kiln)
kiln_test(driver_test SOURCES driver_test.cpp LIBRARIES kiln kiln_cuda_headers)
