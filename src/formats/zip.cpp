// An archive ends with a record that locates its directory, whose entries locate the files.
#include "formats/zip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "base/error.h"
#include "base/tensor.h"

namespace camshaft {
namespace {

constexpr uint64_t stored = 0, deflated = 8;
constexpr uint64_t zip64_version = 45;

std::string_view slice(std::string_view bytes, uint64_t offset, uint64_t count) {
  require(offset <= bytes.size() && count <= bytes.size() - offset, "the archive is truncated or damaged");
  return bytes.substr(offset, count);
}

uint64_t number(std::string_view bytes, uint64_t offset, size_t count) {
  uint64_t value = 0;
  std::memcpy(&value, slice(bytes, offset, count).data(), count);
  return value;
}

/// The archive from `offset` on, where there has to be a record that begins with `signature`.
std::string_view record_at(std::string_view archive, uint64_t offset, std::string_view signature) {
  require(slice(archive, offset, signature.size()) == signature, "the archive is damaged");
  return archive.substr(offset);
}

struct Directory {
  uint64_t entries;
  uint64_t offset;
};

Directory find_directory(std::string_view archive) {
  // The search starts a whole record from the end, since the record's own numbers may spell its signature.
  constexpr size_t end_bytes = 22;
  const size_t end = archive.rfind("PK\x05\x06", archive.size() - std::min(archive.size(), end_bytes));
  require(end != std::string_view::npos, "the archive is truncated");
  constexpr size_t locator_bytes = 20;
  if (end >= locator_bytes && archive.substr(end - locator_bytes).starts_with("PK\x06\x07")) {
    const std::string_view zip64 = record_at(archive, number(archive, end - locator_bytes + 8, 8), "PK\x06\x06");
    return {.entries = number(zip64, 32, 8), .offset = number(zip64, 48, 8)};
  }
  return {.entries = number(archive, end + 10, 2), .offset = number(archive, end + 16, 4)};
}

struct Entry {
  std::string_view name;
  bool encrypted;
  uint64_t method;
  uint64_t checksum;
  uint64_t packed_size;
  uint64_t size;
  uint64_t offset;
};

/// Numbers too large for their 32 bits are in the extra field whose tag is 1.
void read_large_numbers(std::string_view extra, Entry& entry) {
  for (size_t at = 0; at + 4 <= extra.size(); at += 4 + number(extra, at + 2, 2)) {
    if (number(extra, at, 2) != 1) continue;
    size_t next = at + 4;
    for (uint64_t* value : {&entry.size, &entry.packed_size, &entry.offset}) {
      if (*value != UINT32_MAX) continue;
      *value = number(extra, next, 8);
      next += 8;
    }
  }
}

/// Advances `offset` to the next entry.
Entry read_entry(std::string_view archive, uint64_t& offset) {
  constexpr size_t fixed_bytes = 46;
  const std::string_view record = record_at(archive, offset, "PK\x01\x02");
  Entry entry{.name = slice(record, fixed_bytes, number(record, 28, 2)),
              .encrypted = (number(record, 8, 2) & 1) != 0,
              .method = number(record, 10, 2),
              .checksum = number(record, 16, 4),
              .packed_size = number(record, 20, 4),
              .size = number(record, 24, 4),
              .offset = number(record, 42, 4)};
  const std::string_view extra = slice(record, fixed_bytes + entry.name.size(), number(record, 30, 2));
  read_large_numbers(extra, entry);
  offset += fixed_bytes + entry.name.size() + extra.size() + number(record, 32, 2);
  return entry;
}

std::string_view packed_bytes(std::string_view archive, const Entry& entry) {
  constexpr size_t fixed_bytes = 30;
  const std::string_view header = record_at(archive, entry.offset, "PK\x03\x04");
  return slice(header, fixed_bytes + number(header, 26, 2) + number(header, 28, 2), entry.packed_size);
}

std::shared_ptr<void> inflate_entry(std::string_view packed, const Entry& entry) {
  constexpr uint64_t best_compression = 1032;  // deflate's limit, which bounds what a false size can allocate
  require(entry.size / best_compression <= packed.size(), "\"{}\" is damaged", entry.name);
  std::shared_ptr<void> memory = allocate_host(entry.size);
  z_stream stream = {};
  stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
  stream.next_out = static_cast<Bytef*>(memory.get());
  int status = inflateInit2(&stream, -MAX_WBITS);
  while (status == Z_OK) {
    stream.avail_in = static_cast<uInt>(std::min<uint64_t>(packed.size() - stream.total_in, UINT_MAX));
    stream.avail_out = static_cast<uInt>(std::min<uint64_t>(entry.size - stream.total_out, UINT_MAX));
    status = inflate(&stream, Z_NO_FLUSH);
  }
  const bool complete = status == Z_STREAM_END && stream.total_out == entry.size;
  inflateEnd(&stream);
  require(complete, "\"{}\" is damaged", entry.name);
  return memory;
}

/// Pairs of a number and its width in bytes.
std::string fields(std::initializer_list<std::pair<uint64_t, size_t>> numbers) {
  std::string bytes;
  for (const auto& [value, width] : numbers) bytes += little_endian(value, width);
  return bytes;
}

}  // namespace

void ZipWriter::add(std::string_view name, std::initializer_list<std::string_view> parts) {
  require(name.size() <= UINT16_MAX, "a name of {} bytes is too long for an archive", name.size());
  uint64_t checksum = 0, size = 0;
  for (const std::string_view part : parts) {
    // For zlib, a null pointer asks for a fresh checksum.
    if (!part.empty()) checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(part.data()), part.size());
    size += part.size();
  }
  constexpr uint64_t utf8_names = 0x800, first_of_1980 = 0x210000;
  const std::string shared = fields({{zip64_version, 2}, {utf8_names, 2}, {stored, 2}, {first_of_1980, 4}}) +
                             fields({{checksum, 4}, {UINT32_MAX, 4}, {UINT32_MAX, 4}, {name.size(), 2}});
  const std::string sizes = fields({{1, 2}, {16, 2}, {size, 8}, {size, 8}});
  const std::string sizes_and_place = fields({{1, 2}, {24, 2}, {size, 8}, {size, 8}, {written_, 8}});
  const std::string header = "PK\x03\x04" + shared + little_endian(sizes.size(), 2) + std::string(name) + sizes;
  // The zeros are for a comment, a disk's number, and attributes.
  directory_ += "PK\x01\x02" + little_endian(zip64_version, 2) + shared +
                fields({{sizes_and_place.size(), 2}, {0, 2}, {0, 2}, {0, 6}, {UINT32_MAX, 4}}) + std::string(name) +
                sizes_and_place;
  write_(header);
  for (const std::string_view part : parts) write_(part);
  written_ += header.size() + size;
  ++entries_;
}

void ZipWriter::finish() {
  const uint64_t size = directory_.size();
  write_(directory_);
  // Readers know an empty archive by its starting with the last record.
  if (entries_ > 0) {
    constexpr uint64_t rest_of_record = 44;
    write_("PK\x06\x06" + fields({{rest_of_record, 8}, {zip64_version, 2}, {zip64_version, 2}, {0, 8}}) +
           fields({{entries_, 8}, {entries_, 8}, {size, 8}, {written_, 8}}));
    write_("PK\x06\x07" + fields({{0, 4}, {written_ + size, 8}, {1, 4}}));
  }
  const auto capped = [](uint64_t value, uint64_t most) { return std::min(value, most); };
  write_("PK\x05\x06" + fields({{0, 4}, {capped(entries_, UINT16_MAX), 2}, {capped(entries_, UINT16_MAX), 2}}) +
         fields({{capped(size, UINT32_MAX), 4}, {capped(written_, UINT32_MAX), 4}, {0, 2}}));
}

void visit_zip(std::string_view archive,
               const std::function<void(std::string_view name, std::string_view contents)>& visit) {
  auto [entries, offset] = find_directory(archive);
  for (; entries > 0; --entries) {
    const Entry entry = read_entry(archive, offset);
    if (entry.encrypted || (entry.method != stored && entry.method != deflated)) {
      unsupported("\"{}\" is encrypted, or compressed with something other than deflate", entry.name);
    }
    std::string_view contents = packed_bytes(archive, entry);
    std::shared_ptr<void> memory;
    if (entry.method == deflated) {
      memory = inflate_entry(contents, entry);
      contents = {static_cast<const char*>(memory.get()), entry.size};
    }
    require(crc32_z(0, reinterpret_cast<const Bytef*>(contents.data()), contents.size()) == entry.checksum,
            "\"{}\" is damaged", entry.name);
    visit(entry.name, contents);
  }
}

}  // namespace camshaft
