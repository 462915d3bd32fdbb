// Debian 12 has Catch2 2.13 and newer systems have 3; tests include this header to work with both.
#pragma once

#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_all.hpp>
#else
#include <catch2/catch.hpp>
#endif
