camshaft_component(engine)
camshaft_optimize(checksum.cpp inputs.cpp narrow.cpp runner.cpp tied_state.cpp)

# flatc runs on the machine that builds, also when that is not the target.
find_program(CAMSHAFT_FLATC flatc NO_CMAKE_FIND_ROOT_PATH)
if(NOT CAMSHAFT_FLATC)
  message(FATAL_ERROR "Camshaft needs flatc. On Debian or Ubuntu: apt-get install flatbuffers-compiler")
endif()
set(schema ${CMAKE_CURRENT_SOURCE_DIR}/description.fbs)
add_custom_command(OUTPUT description_generated.h DEPENDS ${schema} COMMAND ${CAMSHAFT_FLATC} --cpp ${schema})
target_sources(camshaft_engine PRIVATE description_generated.h)
target_include_directories(camshaft_engine SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
