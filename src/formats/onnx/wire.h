// Helpers over protozero, for the files that read and write ONNX's messages.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "base/error.h"

namespace camshaft::onnx {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

// A field's number with its encoding, so that a getter never meets a field of another encoding.
constexpr uint32_t bytes_field(uint32_t number) { return number << 3 | 2; }
constexpr uint32_t varint_field(uint32_t number) { return number << 3; }
constexpr uint32_t fixed32_field(uint32_t number) { return number << 3 | 5; }
constexpr uint32_t fixed64_field(uint32_t number) { return number << 3 | 1; }

inline pbf_reader reader_of(std::string_view bytes) { return {bytes.data(), bytes.size()}; }

inline std::string_view get_bytes(pbf_reader& reader) {
  const protozero::data_view view = reader.get_view();
  return {view.data(), view.size()};
}

/// Adds the present field's integers, which writers may or may not pack.
inline void get_integers(pbf_reader& reader, std::vector<int64_t>& list) {
  if (reader.wire_type() == pbf_wire_type::varint) return list.push_back(reader.get_int64());
  for (const int64_t value : reader.get_packed_int64()) list.push_back(value);
}

/// Calls `parse`, turning protozero's exceptions into ours.
template <class Parse>
auto parsing(Parse parse) {
  try {
    return parse();
  } catch (const protozero::end_of_buffer_exception&) {
    invalid("it is truncated, or not in ONNX's format");
  } catch (const protozero::exception&) {
    invalid("it is damaged, or not in ONNX's format");
  }
}

}  // namespace camshaft::onnx
