// Defines the functions that libfrit takes from libfmt.so, so that a built library needs no such file. It is
// compiled without inlining, so all that these reach is there too.
#include <fmt/format.h>

std::string (*fritFormat)(fmt::string_view, fmt::format_args) = fmt::vformat;
void (*fritPrint)(std::FILE*, fmt::string_view, fmt::format_args) = fmt::vprint;
