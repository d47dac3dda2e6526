# Only the CPU's tests and what they need, none of which links to another library. See scripts/test-neon.sh.
cmake_minimum_required(VERSION 3.25)
project(camshaft_neon LANGUAGES CXX)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)
set(PROJECT_SOURCE_DIR ${root})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# As in a release build, the kernels ask for their own optimisation. The rest gets none, which is quicker overall.
set(CMAKE_BUILD_TYPE Release)
set(CMAKE_CXX_FLAGS_RELEASE -O0)
add_compile_options(-Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers)

# The header-only libraries are in /usr/include, which the cross compiler searches too.
find_package(Threads REQUIRED)
add_library(camshaft_dependencies INTERFACE)
include(${root}/cmake/components.cmake)

set(gtest /usr/src/googletest/googletest)
file(GLOB tests CONFIGURE_DEPENDS ../*.cpp)
# The components add their objects to the target of this name.
add_executable(camshaft ${tests} ${root}/tests/allocations.cpp ${gtest}/src/gtest-all.cc ${gtest}/src/gtest_main.cc)
set_target_properties(camshaft PROPERTIES OUTPUT_NAME cpu_tests)
target_include_directories(camshaft PRIVATE ${root}/include ${root}/src ${root}/tests)
target_include_directories(camshaft SYSTEM PRIVATE ${gtest} ${gtest}/include)
target_link_libraries(camshaft PRIVATE camshaft_dependencies Threads::Threads)
foreach(folder base graph reference plan cpu)
  add_subdirectory(${root}/src/${folder} ${folder})
endforeach()
include(${root}/cmake/precompile.cmake)
