// Host memory for tensors, which is counted against a limit.
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <fstream>

#include "base/error.h"
#include "base/tensor.h"

namespace camshaft {
namespace {

constexpr size_t huge_page = size_t{2} << 20;

std::atomic<size_t> bytes_in_use = 0;

/// The memory of the machine, or of the container that we are in, and the swap.
size_t installed_memory() {
  struct sysinfo system = {};
  sysinfo(&system);
  size_t bytes = system.totalram * system.mem_unit;
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (size_t allowed = 0; std::ifstream(path) >> allowed) bytes = std::min(bytes, allowed);
  }
  return bytes + system.totalswap * system.mem_unit;
}

/// Reads "4096", "512M", "1.5 GB" or "2GiB". Units are powers of 1,024.
size_t parse_limit(std::string_view text) {
  double number = 0;
  const char* end = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed).ptr;
  std::string unit;
  for (const unsigned char c : text.substr(end - text.begin())) {
    if (std::isspace(c) == 0) unit += static_cast<char>(std::toupper(c));
  }
  for (const std::string prefix : {"", "K", "M", "G", "T"}) {
    const bool matches = unit == prefix || unit == prefix + "B" || (!prefix.empty() && unit == prefix + "IB");
    if (matches && number >= 1 && number < 0x1p63) return static_cast<size_t>(number);
    number *= 1024;
  }
  invalid("CAMSHAFT_MEMORY_LIMIT must be a size such as 512M or 4G, not \"{}\"", text);
}

size_t memory_limit() {
  static const size_t limit = [] {
    const char* text = std::getenv("CAMSHAFT_MEMORY_LIMIT");
    return text != nullptr && *text != '\0' ? parse_limit(text) : installed_memory();
  }();
  return limit;
}

/// Linux grants more memory than it has, and kills the process that then uses it. An error is kinder.
void count_in(size_t bytes) {
  const size_t limit = memory_limit();
  size_t used = bytes_in_use.load(std::memory_order_relaxed);
  do {
    if (bytes > limit - used) {
      device_error("out of host memory: cannot allocate {} bytes, with {} in use and a limit of {}", bytes, used,
                   limit);
    }
  } while (!bytes_in_use.compare_exchange_weak(used, used + bytes, std::memory_order_relaxed));
}

void count_out(size_t bytes) { bytes_in_use.fetch_sub(bytes, std::memory_order_relaxed); }

struct Release {
  size_t bytes;
  void operator()(void* memory) const {
    std::free(memory);
    count_out(bytes);
  }
};

std::shared_ptr<void> allocate_aligned(size_t bytes) {
  count_in(bytes);
  void* memory = nullptr;
  if (posix_memalign(&memory, bytes >= huge_page ? huge_page : memory_alignment, bytes + memory_alignment) != 0) {
    count_out(bytes);
    device_error("out of host memory: cannot allocate {} bytes", bytes);
  }
  return {memory, Release{bytes}};
}

/// The last, partial page stays small, so that no memory is wasted.
void prefer_huge_pages(void* memory, size_t bytes) {
  if (bytes >= huge_page) madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
}

}  // namespace

struct TensorMemory {
  static std::shared_ptr<const void> take(Tensor& tensor) { return std::move(tensor.owner_); }
};

std::shared_ptr<void> allocate_host(size_t bytes) {
  std::shared_ptr<void> memory = allocate_aligned(bytes);
  prefer_huge_pages(memory.get(), bytes);
  return memory;
}

std::shared_ptr<void> allocate_weight(size_t bytes) {
  constexpr size_t small_page = 4096;
  std::shared_ptr<void> memory = allocate_aligned(bytes);
  for (size_t at = 0; at < bytes; at += small_page) static_cast<volatile char*>(memory.get())[at] = 0;
  prefer_huge_pages(memory.get(), bytes);
  return memory;
}

std::shared_ptr<const void> exclusive_memory(Tensor tensor) {
  std::shared_ptr<const void> owner = TensorMemory::take(tensor);
  const auto* release = std::get_deleter<Release>(owner);
  if (release != nullptr && release->bytes == tensor.bytes() && owner.get() == tensor.data() && owner.use_count() == 1)
    return owner;
  std::shared_ptr<void> copy = allocate_weight(tensor.bytes());
  std::copy_n(static_cast<const char*>(tensor.data()), tensor.bytes(), static_cast<char*>(copy.get()));
  return copy;
}

}  // namespace camshaft
