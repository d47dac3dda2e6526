# Compiles every .cpp file under the calling folder into the library, as the object library camshaft_<name>.
function(camshaft_component name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(camshaft_${name} OBJECT ${sources})
  target_include_directories(camshaft_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(camshaft_${name} PRIVATE camshaft_dependencies)
  target_sources(camshaft PRIVATE $<TARGET_OBJECTS:camshaft_${name}>)
endfunction()

# Marks source files of the calling folder whose speed matters. At -O3, GCC 12 wrongly warns of overlap in
# string concatenation.
function(camshaft_optimize)
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS
    $<$<CONFIG:Release>:-O3> $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
endfunction()
