# The cost model as fit.py calls it, with a table of the constants that it may change.
set(header ${PROJECT_SOURCE_DIR}/compiler/plan/cost_constants.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} text)
string(REGEX MATCHALL "inline double [a-z0-9_]+" entries "${text}")
list(TRANSFORM entries REPLACE "inline double (.+)" "{\"\\1\", &compiler::constants::\\1},\n")
list(JOIN entries "" entries)
file(CONFIGURE OUTPUT cost_constants.inc CONTENT "@entries@" @ONLY)

add_executable(cost_probe cost_probe.cpp ../kiln/bench_suites.cpp ../kiln/bench_everyday.cpp ../kiln/problem.cpp)
target_include_directories(cost_probe PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(cost_probe PRIVATE kiln fmt::fmt)
target_compile_options(cost_probe PRIVATE -O0)
