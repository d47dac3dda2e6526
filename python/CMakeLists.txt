# The Python package, a client of the public API alone. The target camshaft_python leaves it importable in
# <build>/python.
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  set(problem "the Python package needs nanobind and Python's headers (on Debian or Ubuntu: python3-dev)")
  if(SKBUILD)
    message(FATAL_ERROR "Cannot go on: ${problem}")
  endif()
  message(STATUS "Skipped: ${problem}")
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/camshaft)
nanobind_add_module(camshaft_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS addresses.cpp core.cpp network.cpp)
target_link_libraries(camshaft_core PRIVATE camshaft)
target_compile_definitions(camshaft_core PRIVATE CAMSHAFT_VERSION="${PROJECT_VERSION}")
set_target_properties(camshaft_core PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN/lib)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  camshaft/*.py camshaft/*.pyi camshaft/py.typed)
foreach(source ${sources})
  add_custom_command(OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/${source} DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${source}
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${source})
endforeach()
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_BINARY_DIR}/)
add_custom_target(camshaft_python ALL DEPENDS camshaft_core ${sources})

# The library opens NVRTC by name, and so looks along its own run path for the one that pip installs.
set(nvrtc nvidia/cuda_nvrtc/lib)
set_property(TARGET camshaft APPEND PROPERTY BUILD_RPATH ${Python_SITELIB}/${nvrtc})

# A wheel's install prefix is the package's own folder.
if(SKBUILD)
  set_property(TARGET camshaft APPEND PROPERTY INSTALL_RPATH $ORIGIN/../../${nvrtc})
  install(TARGETS camshaft_core LIBRARY DESTINATION .)
endif()
