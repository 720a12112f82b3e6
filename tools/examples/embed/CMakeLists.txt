# Builds a sentence encoder into a C program: cmake -B build -DMODEL=model.onnx && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(Embed C)

set(MODEL "" CACHE FILEPATH "An ONNX encoder that takes input_ids, attention_mask and token_type_ids")
set(SIZES "1,1..256" CACHE STRING "The batch sizes and lengths that it must take")
find_program(FRIT frit REQUIRED)

set(built ${CMAKE_BINARY_DIR}/encoder)
add_custom_command(
  OUTPUT ${built}/encoder.h ${built}/libencoder.so ${built}/encoder.weights
  COMMAND ${FRIT} build ${MODEL} -o ${built} --name encoder
          --shape input_ids=${SIZES} --shape attention_mask=${SIZES} --shape token_type_ids=${SIZES}
  DEPENDS ${MODEL}
  VERBATIM)

add_executable(embed embed.c ${built}/encoder.h)
target_include_directories(embed PRIVATE ${built})
target_link_libraries(embed PRIVATE ${built}/libencoder.so m)
# The program finds the library beside itself, wherever the two are moved.
set_target_properties(embed PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${built} BUILD_RPATH_USE_ORIGIN ON C_STANDARD 99)
