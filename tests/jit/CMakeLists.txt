kiln_test(jit_test
  SOURCES cache_test.cpp kernel_test.cpp retreat_test.cpp scripted_compiler.cpp text_test.cpp tuner_test.cpp
  LIBRARIES kiln_jit kiln_mocks)
set_tests_properties(jit_test PROPERTIES ENVIRONMENT KILN_DEVICE=gpu)
