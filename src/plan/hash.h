// Content hashes, for the keys of caches.
#pragma once

#include <string>
#include <string_view>

namespace camshaft {

/// 128 bits of XXH3, in hexadecimal.
std::string hash_text(std::string_view bytes);

}  // namespace camshaft
