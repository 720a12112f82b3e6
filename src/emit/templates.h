// The files under templates/, which the build embeds.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "expr/kernel.h"

namespace frit {

/// By path, such as "cpu/simd.h".
std::string_view templateText(std::string_view path);

/// Replaces each `${name}`. A hole that is alone on its line takes any number of lines, indented like it.
/// Lines that start with `//!` describe the template, and are left out.
std::string fillTemplate(std::string_view path,
                         const std::vector<std::pair<std::string_view, std::string>>& holes);

/// Appends a prelude after those that its `// needs: PATH` lines name, unless `preludes` has it already.
/// Both paths are relative to `folder`.
void addPrelude(std::string_view folder, std::string_view path, std::vector<std::string_view>& preludes);
/// Appends the files under FOLDER/math that the kernel's transcendental functions come from.
void addMathPreludes(std::string_view folder, const Kernel& code, std::vector<std::string_view>& preludes);

}  // namespace frit
