kiln_test(refusal_test SOURCES refusal_test.cpp LIBRARIES kiln)
kiln_test(language_test SOURCES language_test.cpp own_names_test.cpp LIBRARIES kiln)
