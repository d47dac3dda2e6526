// A file is a signature, a version, the header's length, the header (a Python dictionary), and the elements.
#include "formats/npy.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "base/tensor.h"
#include "camshaft/tensor_file.h"
#include "formats/bytes.h"

namespace camshaft {
namespace {

constexpr std::string_view signature = "\x93NUMPY";
constexpr size_t max_numpy_rank = 64;

struct NumberType {
  std::string_view code;
  DType dtype;
};

constexpr NumberType number_types[] = {
    {"b1", DType::boolean}, {"i1", DType::i8},  {"u1", DType::u8},  {"i2", DType::i16},
    {"u2", DType::u16},     {"i4", DType::i32}, {"u4", DType::u32}, {"i8", DType::i64},
    {"u8", DType::u64},     {"f2", DType::f16}, {"f4", DType::f32}, {"f8", DType::f64},
};

struct ElementType {
  DType dtype;
  size_t unit_bytes;  // of a number or a character
  size_t units = 1;   // Strings are padded with zeros to this many characters.
  bool big_endian = false;
};

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// The header from where the value of `key` begins.
std::string_view header_value(std::string_view header, std::string_view key) {
  const size_t at = header.find(key);
  require(at != std::string_view::npos, "the header lacks \"{}\"", key);
  return skip(skip(header.substr(at + key.size()), "'\""), ": ");
}

ElementType parse_element_type(std::string_view text) {
  require(!text.starts_with('['), "it holds records with named fields: save each field as an array of its own");
  text = skip(text, "'\"");
  text = text.substr(0, text.find_first_of("'\""));
  const bool big_endian = text.starts_with('>');
  const std::string_view code = skip(text, "<>|=");
  for (const NumberType& type : number_types) {
    if (type.code == code) return {type.dtype, size_of(type.dtype), 1, big_endian};
  }
  if (code.starts_with('U') || code.starts_with('S')) {
    uint32_t length = 0;
    std::from_chars(code.data() + 1, code.data() + code.size(), length);
    if (length > 0) return {DType::string, code[0] == 'U' ? sizeof(char32_t) : 1, length, big_endian};
  }
  require(!code.starts_with('O'), "it holds pickled Python objects: save numbers, or strings with .astype(str)");
  require(!code.starts_with('V'), "it does not say what type it holds: save bfloat16 and its like as float32");
  unsupported("NumPy's type \"{}\" is not supported", text);
}

Shape parse_shape(std::string_view text) {
  require(text.starts_with('('), "the header's shape is damaged");
  Shape shape;
  // Python 2 wrote an L after each number.
  for (text.remove_prefix(1); !(text = skip(text, ", L")).starts_with(')');) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    require(error == std::errc() && shape.size() <= max_numpy_rank, "the header's shape is damaged");
    text.remove_prefix(end - text.data());
  }
  return shape;
}

void append_utf8(std::string& text, char32_t c) {
  require(c <= 0x10ffff, "a string holds {:#x}, which is not a character", uint32_t{c});
  constexpr uint8_t first_bits[] = {0, 0xc0, 0xe0, 0xf0};
  const int more = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
  text += static_cast<char>(first_bits[more] | c >> (6 * more));
  for (int i = more; i-- > 0;) text += static_cast<char>(0x80 | (c >> (6 * i) & 0x3f));
}

std::u32string decode_utf8(std::string_view text) {
  std::u32string characters;
  for (size_t at = 0; at < text.size();) {
    const auto first = static_cast<uint8_t>(text[at++]);
    const int ones = std::countl_one(first);
    char32_t c = first & (0x7f >> ones);
    bool valid = ones != 1 && ones <= 4;
    for (int i = 1; valid && i < ones; ++i) {
      valid = at < text.size() && (text[at] & 0xc0) == 0x80;
      if (valid) c = c << 6 | (text[at++] & 0x3f);
    }
    require(valid && c <= 0x10ffff, "a string that is not UTF-8 cannot go into a .npy file");
    characters += c;
  }
  return characters;
}

Tensor decode_strings(const Tensor& padded, const ElementType& type, const Shape& shape) {
  Tensor strings(DType::string, shape);
  const auto* from = static_cast<const char*>(padded.data());
  for (std::string& text : strings.values<std::string>()) {
    for (size_t i = 0; i < type.units; ++i, from += type.unit_bytes) {
      if (type.unit_bytes == 1)
        text += *from;
      else
        append_utf8(text, *reinterpret_cast<const char32_t*>(from));
    }
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return strings;
}

Tensor decode_elements(std::string_view bytes, const ElementType& type, const Shape& shape) {
  const auto count = static_cast<size_t>(element_count(shape));
  const size_t element_bytes = type.unit_bytes * type.units;
  require(count <= bytes.size() / element_bytes, "it is truncated: {}{} has {} elements, but only {} are there",
          type.dtype, shape, count, bytes.size() / element_bytes);
  const size_t size = count * element_bytes;
  const bool strings = type.dtype == DType::string;
  Tensor tensor = strings ? Tensor::uninitialized(DType::u8, {static_cast<int64_t>(size)})
                          : Tensor::uninitialized(type.dtype, shape);
  auto* data = static_cast<char*>(tensor.data());
  std::memcpy(data, bytes.data(), size);
  if (type.big_endian) {
    for (size_t at = 0; at < size; at += type.unit_bytes) std::reverse(data + at, data + at + type.unit_bytes);
  }
  if (type.dtype == DType::boolean) {
    for (size_t at = 0; at < size; ++at) data[at] = static_cast<char>(data[at] != 0);
  }
  return strings ? decode_strings(tensor, type, shape) : tensor;
}

std::string encode_header(std::string_view code, const Shape& shape) {
  require(shape.size() <= max_numpy_rank, "a .npy file cannot hold a tensor of rank {}", shape.size());
  std::string header = format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", code, join(shape),
                              shape.size() == 1 ? "," : "");
  constexpr int64_t prefix_bytes = 10, alignment = 64;
  header.resize(round_up(prefix_bytes + std::ssize(header) + 1, alignment) - prefix_bytes - 1, ' ');
  header += '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  return std::string(signature).append(version_and_length, 4) + header;
}

void write_strings(AtomicFileWriter& file, const Tensor& tensor) {
  size_t length = 1;
  for (const std::string& text : tensor.values<std::string>()) length = std::max(length, decode_utf8(text).size());
  std::u32string padded;
  for (const std::string& text : tensor.values<std::string>()) {
    const std::u32string characters = decode_utf8(text);
    padded.append(characters).append(length - characters.size(), 0);
  }
  file.write(encode_header(format("U{}", length), tensor.shape()));
  file.write(padded.data(), padded.size() * sizeof(char32_t));
}

const NumberType* find_number_type(DType dtype) {
  for (const NumberType& type : number_types) {
    if (type.dtype == dtype) return &type;
  }
  return nullptr;
}

}  // namespace

Tensor parse_npy(std::string_view bytes) {
  ByteReader reader(bytes);
  require(reader.take(signature.size()) == signature, "it is not a .npy array");
  const int version = static_cast<uint8_t>(reader.take(2)[0]);
  if (version < 1 || version > 3) unsupported("version {} of the .npy format is not supported", version);
  const std::string_view header = reader.take(reader.number(version == 1 ? 2 : 4));

  const ElementType type = parse_element_type(header_value(header, "descr"));
  const Shape shape = parse_shape(header_value(header, "shape"));
  const std::string_view fortran_order = header_value(header, "fortran_order");
  Tensor tensor = decode_elements(reader.rest(), type, shape);
  if (fortran_order.starts_with("False")) return tensor;
  require(fortran_order.starts_with("True"), "the header's fortran_order is damaged");
  const Ints reversed_strides = dense_strides(Shape(shape.rbegin(), shape.rend()));
  return copy_strided(tensor, shape, Ints(reversed_strides.rbegin(), reversed_strides.rend()));
}

std::string npy_header(const Tensor& numbers) {
  return encode_header(find_number_type(numbers.dtype())->code, numbers.shape());
}

DType npy_dtype(DType dtype) {
  if (is_object(dtype) || find_number_type(dtype)) return dtype;
  if (is_floating(dtype)) return DType::f32;
  return is_signed(dtype) ? DType::i8 : DType::u8;
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  require(tensor && !is_container(tensor.dtype()), "cannot write \"{}\": a .npy file holds one tensor, not {}", path,
          to_string(tensor, 0));
  AtomicFileWriter file(path);
  if (tensor.dtype() == DType::string) {
    write_strings(file, tensor);
  } else {
    const Tensor stored = tensor.cast(npy_dtype(tensor.dtype()));
    file.write(npy_header(stored));
    file.write(stored.data(), stored.bytes());
  }
  file.commit();
}

}  // namespace camshaft
