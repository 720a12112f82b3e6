# libfrit_planner.a, which `frit build` links into a library whose sizes vary. It is frit_core's objects and
# the compiled part of fmt. From a release build, the linker keeps only the functions that planning reaches.
target_compile_options(frit_core PRIVATE "$<$<CONFIG:Release>:-ffunction-sections;-fdata-sections>")
set_source_files_properties(src/backend/cpu/openmp.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(frit_planner STATIC $<TARGET_OBJECTS:frit_core> tools/cmake/planner_format.cpp)
set_target_properties(frit_planner PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib UNITY_BUILD OFF)
target_link_libraries(frit_planner PRIVATE fmt::fmt-header-only)
target_compile_options(frit_planner PRIVATE -fno-inline -ffunction-sections -fdata-sections)
if(TARGET frit_cli)
  add_dependencies(frit_cli frit_planner)
endif()
install(TARGETS frit_planner ARCHIVE DESTINATION lib)
