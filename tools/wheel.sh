#!/bin/bash
# Builds the source distribution and manylinux wheels into dist/: one for python3, and if that is older than 3.12,
# also the one that serves 3.12 and later. PYTHON names the only Python to build for, and DIST another folder.
# Arguments go to `uv build`.
set -euo pipefail
cd "$(dirname "$0")/.."
dist=${DIST:-dist}
tools=$PWD/build-wheel/tools
system_python=$(command -v python3)
[[ -x $tools/bin/auditwheel ]] || { python3 -m venv "$tools" && "$tools/bin/pip" install --quiet uv patchelf auditwheel; }
export PATH=$tools/bin:$PATH UV_PYTHON_DOWNLOADS=never

has_stable_abi() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; }

recent_python() {
  for python in python3.1{2..9} ~/.pyenv/versions/3.1[2-9]*/bin/python; do
    has_stable_abi "$python" && echo "$python" && return
  done
  echo "$0: no Python 3.12 or later was found, so there is no wheel for those" >&2
}

pythons=("${PYTHON:-$system_python}")
if [[ -z ${PYTHON:-} ]] && ! has_stable_abi python3; then
  mapfile -t -O 1 pythons < <(recent_python)
fi

rm -rf build-wheel/plain
uv build --quiet --sdist --python "$(command -v "${pythons[0]}")" --out-dir "$dist"
for python in "${pythons[@]}"; do  # in one folder, so that ccache would serve the second
  uv build --wheel --python "$(command -v "$python")" --out-dir build-wheel/plain -Cbuild-dir=build-wheel/cmake \
    -Ccmake.define.FRIT_BUNDLE_OPENMP=ON "$@"
done
auditwheel repair --exclude libgomp.so.1 --wheel-dir "$dist" build-wheel/plain/*.whl
for wheel in "$dist"/*.whl; do auditwheel show "$wheel"; done
