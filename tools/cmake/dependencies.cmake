# Finds the libraries. Each comes from the system, or else from a package of the Python that is being built for:
# build_backend.py has pip bring those that are missing.
find_package(OpenMP REQUIRED)
find_package(Threads REQUIRED)

if(FRIT_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
endif()
if(Python_EXECUTABLE)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
                  OUTPUT_VARIABLE python_path)
endif()

# Sets `variable` to the folder of a header. `package` is where a Python package keeps that.
function(frit_find_header variable header package)
  list(TRANSFORM python_path APPEND /${package} OUTPUT_VARIABLE packaged)
  if(${variable} AND NOT EXISTS ${${variable}}/${header})  # pip builds in a new folder each time
    unset(${variable} CACHE)
  endif()
  find_path(${variable} ${header} HINTS ENV ${variable} PATHS ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES} ${packaged}
            DOC "The folder of ${header}")
  if(NOT ${variable})
    message(FATAL_ERROR "${header} was not found: run tools/setup.sh build, or name its folder in ${variable}")
  endif()
endfunction()

frit_find_header(FRIT_XXHASH_DIR xxhash.h pyarrow/include/arrow/vendored/xxhash)
frit_find_header(FRIT_JSON_DIR nlohmann/json.hpp pgm_build_deps/nlohmann_json/include)
frit_find_header(FRIT_CLI11_DIR CLI/CLI.hpp pgm_build_deps/cli11/include)
frit_find_header(FRIT_ZLIB_DIR zlib.h cmeel.prefix/include)
find_library(FRIT_ZLIB NAMES libz.a z DOC "zlib, for .npz files")
if(NOT FRIT_ZLIB)  # a system without zlib's headers still has the library. Only the command needs it
  set(FRIT_ZLIB -l:libz.so.1)
endif()

# A wheel cannot count on a libfmt, so it uses fmt as headers alone.
if(NOT SKBUILD AND NOT FRIT_FMT_DIR)
  find_package(fmt 8 QUIET)
endif()
if(NOT fmt_FOUND)
  frit_find_header(FRIT_FMT_DIR fmt/format.h cmeel.prefix/include)
  foreach(target fmt::fmt fmt::fmt-header-only)
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE ${FRIT_FMT_DIR})
    target_compile_definitions(${target} INTERFACE FMT_HEADER_ONLY)
  endforeach()
endif()
# The light header, core.h, lacks fmt::format from fmt 11 on. In fmt 8, format.h cannot follow a use of it.
if(NOT fmt_FOUND OR NOT fmt_VERSION MATCHES "^(9|10)\\.")
  set_property(TARGET fmt::fmt APPEND PROPERTY INTERFACE_COMPILE_OPTIONS "SHELL:-include fmt/format.h")
endif()

list(TRANSFORM python_path APPEND /nvidia/cu13 OUTPUT_VARIABLE packaged)
find_path(FRIT_CUDA_DIR nvrtc.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATHS ${packaged}
          PATH_SUFFIXES include DOC "The folder of cuda.h and nvrtc.h")
