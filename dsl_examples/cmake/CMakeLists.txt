cmake_minimum_required(VERSION 3.25)
project(engine LANGUAGES CXX)

if(KILN_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(Kiln GIT_REPOSITORY ${KILN_GIT_URL} GIT_TAG ${KILN_GIT_TAG})
  FetchContent_MakeAvailable(Kiln)
else()
  find_package(Kiln 0.1 REQUIRED)
endif()

add_executable(engine main.cpp)
target_link_libraries(engine PRIVATE Kiln::kiln)
