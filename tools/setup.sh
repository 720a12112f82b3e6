#!/bin/bash
# Installs the Debian or Ubuntu packages that are missing, and does nothing if none are.
# usage: tools/setup.sh [build] [test] [lint] [fuzz] [python] [arm] [g++-N] [clang-N]
set -euo pipefail

missing=()
# need PACKAGE COMMAND...: the package is missing if the command fails. Asking for the thing itself, and not
# for the package, accepts whatever was installed by other means.
need() { "${@:2}" >/dev/null 2>&1 || missing+=("$1"); }
program() { command -v "$1"; }
header() { printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" | g++ -E -x c++ -I "${FRIT_XXHASH_DIR:-.}" -; }
clang_links() { echo 'int main() {}' | clang++ -x c++ - -o /dev/null "$1"; }

for purpose in "$@"; do
  case $purpose in
    build)
      need g++ program g++
      need make program make
      need cmake program cmake
      need binutils program objdump
      need libfmt-dev header fmt/core.h
      need libcli11-dev header CLI/CLI.hpp
      need nlohmann-json3-dev header nlohmann/json.hpp
      need libxxhash-dev header xxhash.h
      need zlib1g-dev header zlib.h
      need doctest-dev header doctest/doctest.h
      ;;
    test)
      need clang program clang++
      need pkg-config program pkg-config
      need locales test -e /usr/share/i18n/locales/de_DE
      ;;
    lint)
      need git program git
      need clang program clang++
      need clang-format program clang-format
      need clang-tidy program run-clang-tidy
      need libomp-dev clang_links -fopenmp
      need python3-venv python3 -c 'import ensurepip'
      ;;
    fuzz)
      need clang program clang++
      need libomp-dev clang_links -fopenmp
      need libclang-rt-dev clang_links -fsanitize=address
      ;;
    python)
      need python3-venv python3 -c 'import ensurepip'
      need python3-dev python3 -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")'
      ;;
    arm)
      need g++-aarch64-linux-gnu program aarch64-linux-gnu-g++
      need qemu-user program qemu-aarch64
      ;;
    g++-* | clang-*)
      need "$purpose" program "$purpose"
      ;;
    *)
      echo "$0: unknown purpose: $purpose" >&2
      exit 2
      ;;
  esac
done
[[ ${#missing[@]} == 0 ]] && exit

if ! program apt-get >/dev/null; then
  echo "$0: install this system's equivalents of: ${missing[*]}" >&2
  exit 1
fi
echo "Installing ${missing[*]}"
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600)
[[ $EUID == 0 ]] || apt=(sudo "${apt[@]}")
"${apt[@]}" update
"${apt[@]}" install -y --no-install-recommends "${missing[@]}"
