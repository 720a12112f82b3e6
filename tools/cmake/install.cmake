# Installs the library, its headers, the command, frit.pc and a CMake package. All of it can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS frit EXPORT frit LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(DIRECTORY include/frit DESTINATION include)
if(TARGET frit_cli)
  install(TARGETS frit_cli DESTINATION bin)
endif()

configure_file(tools/cmake/frit.pc.in frit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/frit.pc DESTINATION lib/pkgconfig)

write_basic_package_version_file(fritConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT frit FILE fritConfig.cmake NAMESPACE frit:: DESTINATION lib/cmake/frit)
install(FILES ${PROJECT_BINARY_DIR}/fritConfigVersion.cmake DESTINATION lib/cmake/frit)
