#!/bin/bash
# Installs build/ into a temporary prefix, moves it, and builds and runs an outside program against it through
# CMake and through pkg-config.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export FRIT_CACHE_DIR=$work/cache

cmake --install "$checkout/build" --prefix "$work/staged" >/dev/null
mv staged prefix
if grep -rIF "$checkout" prefix || objdump -p prefix/bin/frit prefix/lib/libfrit.so | grep -F "$checkout"; then
  echo "the installed files refer to the checkout" >&2
  exit 1
fi

cat >main.cpp <<'END'
#include <frit/frit.h>

int main() {
  frit::Graph graph;
  const frit::Value x = graph.input("x");
  graph.output(x * x + 1.0);
  const frit::Tensor input = frit::Tensor::empty({1}, frit::DType::Float32);
  input.data<float>()[0] = 3;
  return frit::getOrCompile(graph, {input})->run({input})[0].data<float>()[0] == 10 ? 0 : 1;
}
END
cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.22)
project(Outside CXX)
find_package(frit 0.1 REQUIRED)
add_executable(with_cmake main.cpp)
target_link_libraries(with_cmake PRIVATE frit::frit)
END
cmake -S . -B build -DCMAKE_PREFIX_PATH="$work/prefix" >/dev/null
cmake --build build
build/with_cmake

g++ -std=c++20 main.cpp $(PKG_CONFIG_PATH=$work/prefix/lib/pkgconfig pkg-config --cflags --libs frit) -o with_pkg_config
./with_pkg_config
prefix/bin/frit explain "$checkout/tools/bench/graphs/lstm_cell.ir" >/dev/null
