camshaft_component(cuda)
camshaft_optimize(tactics/packing.cpp)

# The kernels' sources go into the library as text, for NVRTC.
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernels})
set(entries "")
foreach(path ${kernels})
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND entries "{\"${name}\", R\"cuh(${text})cuh\"},\n")
endforeach()
file(CONFIGURE OUTPUT kernel_headers.inc CONTENT "@entries@" @ONLY)
target_include_directories(camshaft_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
