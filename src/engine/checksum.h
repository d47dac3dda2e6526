// The checksum of engine files and timing caches.
#pragma once

#include <cstddef>
#include <cstdint>

namespace camshaft {

/// XXH3, of 64 bits.
uint64_t checksum(const void* data, size_t bytes, uint64_t seed);

}  // namespace camshaft
