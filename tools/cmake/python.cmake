# The Python package. pip installs the component "python"; in the build tree, python/ can go on PYTHONPATH.
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_BINARY_DIR}/python/frit)
file(GLOB binding_sources CONFIGURE_DEPENDS src/python/*.cpp)
nanobind_add_module(frit_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
frit_group_by_folder(frit_python)
set_target_properties(frit_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    set_target_properties(${library} PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
  endif()
endforeach()
target_compile_options(frit_python PRIVATE -O2)  # in every build type: it is on the path of each call
target_link_libraries(frit_python PRIVATE frit_core)
target_link_options(frit_python PRIVATE LINKER:--exclude-libs,ALL)

set(written ${PROJECT_SOURCE_DIR}/src/python/frit)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${written} ${written}/*.py ${written}/*.pyi ${written}/py.typed)
foreach(module ${modules})
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${written}/${module} ${package}/${module} SYMBOLIC)
  install(FILES ${written}/${module} DESTINATION ./${folder} COMPONENT python EXCLUDE_FROM_ALL)
endforeach()
# What pip would write, so that torch.compile finds the back end by its name.
set(metadata ${package}-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: frit\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\nfrit = frit._backend:backend\n")

install(TARGETS frit_python LIBRARY DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
if(SKBUILD)
  include(tools/cmake/wheel.cmake)
endif()
