# Installs bin/, include/ and lib/, which find each other by relative paths and so can be moved together.
include(CMakePackageConfigHelpers)

install(TARGETS camshaft EXPORT camshaft LIBRARY DESTINATION lib)
install(TARGETS camshaft_cli RUNTIME DESTINATION bin)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ DESTINATION include)

# The library has no public dependencies, so its exported target is the whole package.
install(EXPORT camshaft NAMESPACE camshaft:: FILE camshaftConfig.cmake DESTINATION lib/cmake/camshaft)
write_basic_package_version_file(camshaftConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/camshaftConfigVersion.cmake DESTINATION lib/cmake/camshaft)
