cmake_minimum_required(VERSION 3.25)
find_program(CAMSHAFT_ANY_COMPILER NAMES c++ g++ clang++)
if(NOT CAMSHAFT_ANY_COMPILER AND NOT CMAKE_CXX_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE AND NOT DEFINED ENV{CXX})
  message(FATAL_ERROR "Camshaft needs a C++20 compiler. On Debian or Ubuntu:\n apt-get install g++")
endif()
project(camshaft VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "An inference compiler and runtime for CPUs and NVIDIA GPUs")

option(CAMSHAFT_TESTS "Build the C++ tests" OFF)
option(CAMSHAFT_PRECOMPILE "Precompile the standard library's headers" OFF)
option(CAMSHAFT_FUZZ "Build the fuzzer of the file readers, with Clang" OFF)
set(CAMSHAFT_SANITIZE "" CACHE STRING "Clang's sanitizers to build with, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Most of the code is the compiler, which gains little from optimisation and would take twice as long to build.
# The loops that matter ask for more with camshaft_optimize.
set(CAMSHAFT_BASE_OPTIMIZATION -O1 CACHE STRING "The optimisation level of code that is not speed-critical")
set(CMAKE_CXX_FLAGS_RELEASE ${CAMSHAFT_BASE_OPTIMIZATION})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers -fno-semantic-interposition)

if(CAMSHAFT_SANITIZE)
  include(cmake/sanitizers.cmake)
endif()
include(cmake/dependencies.cmake)
include(cmake/components.cmake)

add_library(camshaft SHARED)
add_library(camshaft::camshaft ALIAS camshaft)
target_compile_features(camshaft PUBLIC cxx_std_20)
target_include_directories(camshaft PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(camshaft PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(camshaft PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map LINKER:-Bsymbolic-functions)

# Each folder of src/ may import only from those before it.
foreach(folder base graph reference passes plan cpu cuda formats engine)
  add_subdirectory(src/${folder})
endforeach()

add_subdirectory(cli)
add_subdirectory(python)
add_subdirectory(tensorrt)
include(cmake/install.cmake)

if(CAMSHAFT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(CAMSHAFT_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
if(CAMSHAFT_PRECOMPILE)
  include(cmake/precompile.cmake)
endif()
