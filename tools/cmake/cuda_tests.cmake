# One library plays the driver, NVRTC, cuBLASLt and cuDNN. The folder emulator/ has it under each one's name.
file(GLOB emulator_sources CONFIGURE_DEPENDS tests/cuda/emulator/*.cpp)
set(emulator_dir ${CMAKE_BINARY_DIR}/emulator)
add_library(cuda_emulator SHARED ${emulator_sources})
set_target_properties(cuda_emulator PROPERTIES UNITY_BUILD ON CXX_VISIBILITY_PRESET default
                                               LIBRARY_OUTPUT_DIRECTORY ${emulator_dir})
target_include_directories(cuda_emulator SYSTEM PUBLIC ${FRIT_CUDA_DIR})
target_compile_definitions(cuda_emulator PUBLIC FRIT_SHIM="${PROJECT_SOURCE_DIR}/tests/cuda/emulator/shim.h")
target_compile_options(cuda_emulator PRIVATE -O1 -fno-sanitize=all)  # sanitizers cannot follow its fibers
file(MAKE_DIRECTORY ${emulator_dir})
foreach(name libcuda.so.1 libnvrtc.so.13 libcublasLt.so.13 libcudnn.so.9)
  file(CREATE_LINK libcuda_emulator.so ${emulator_dir}/${name} SYMBOLIC)
endforeach()
add_library(old_nvrtc SHARED tests/cuda/emulator/nvrtc.cpp)
set_target_properties(old_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 12 CXX_VISIBILITY_PRESET default
                                           LIBRARY_OUTPUT_DIRECTORY ${emulator_dir} EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(old_nvrtc PRIVATE FRIT_NVRTC_12)
target_compile_options(old_nvrtc PRIVATE -O0 -fno-sanitize=all)
target_link_libraries(old_nvrtc PRIVATE cuda_emulator)

# cuda_tests finds the emulator first: an RPATH, unlike a RUNPATH, goes before LD_LIBRARY_PATH.
add_dependencies(cuda_tests old_nvrtc)
target_link_options(cuda_tests PRIVATE LINKER:--disable-new-dtags,-rpath,${emulator_dir})

# gpu_tests is the same tests on a real GPU.
get_target_property(gpu_sources cuda_tests SOURCES)
add_executable(gpu_tests EXCLUDE_FROM_ALL ${gpu_sources})
frit_group_by_folder(gpu_tests)
target_link_libraries(gpu_tests PRIVATE test_support)
target_compile_definitions(gpu_tests PRIVATE FRIT_REAL_GPU)
target_compile_options(gpu_tests PRIVATE -O0)
