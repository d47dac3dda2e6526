// The one file that holds fmt's implementation, so that the library needs no libfmt.
#define FMT_HEADER_ONLY
#include "base/format.h"

#include <fmt/format.h>

namespace camshaft::detail {

std::string vformat(std::string_view pattern, fmt::format_args args) { return fmt::vformat(pattern, args); }

}  // namespace camshaft::detail
