#include "formats/onnx/tensors.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/file.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/wire.h"

namespace camshaft::onnx {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is little-endian");

constexpr std::string_view weight_key = "camshaft_weight";
/// A few bytes can describe a sparse tensor of any size.
constexpr int64_t max_sparse_elements = int64_t{1} << 28;

int stored_bits(DType dtype) { return dtype == DType::boolean ? 8 : bits_of(dtype); }

size_t stored_bytes(DType dtype, int64_t count) { return static_cast<size_t>(ceil_div(count * stored_bits(dtype), 8)); }

void require_bytes(const TensorProto& tensor, size_t found) {
  const size_t needed = stored_bytes(tensor.dtype, element_count(tensor.shape));
  require(found == needed, "tensor \"{}\" {}{} needs {} bytes of data, but has {}", tensor.name, tensor.dtype,
          tensor.shape, needed, found);
}

std::optional<size_t> number_at(const TensorProto& tensor, std::string_view key) {
  const auto found = tensor.external.find(key);
  if (found == tensor.external.end()) return std::nullopt;
  const std::string_view text = found->second;
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  require(error == std::errc() && end == text.end(), "tensor \"{}\" gives its {} as \"{}\"", tensor.name, key, text);
  return number;
}

bool lies_within(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

/// The contents of the fields that list values one by one, as raw data would have them.
std::string listed_values(const TensorProto& tensor) {
  std::string raw;
  Ints integers;
  const auto append = [&](auto value, size_t bytes) { raw.append(reinterpret_cast<const char*>(&value), bytes); };
  for (pbf_reader reader = reader_of(tensor.message); reader.next();) {
    switch (reader.tag_and_type()) {
      case bytes_field(4):
      case bytes_field(10): raw += get_bytes(reader); break;
      case fixed32_field(4): append(reader.get_fixed32(), 4); break;
      case fixed64_field(10): append(reader.get_fixed64(), 8); break;
      case varint_field(5):
      case varint_field(7):
      case varint_field(11):
      case bytes_field(5):
      case bytes_field(7):
      case bytes_field(11): get_integers(reader, integers); break;
      default: reader.skip();
    }
  }
  // Narrow floats are listed as their bits, and types of under 8 bits a packed byte at a time.
  for (const int64_t value : integers) append(value, size_of(tensor.dtype));
  return raw;
}

Tensor unpack(DType dtype, const Shape& shape, std::string_view raw) {
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  auto* to = static_cast<uint8_t*>(tensor.data());
  const int bits = stored_bits(dtype);
  if (dtype == DType::boolean) {
    for (int64_t i = 0; i < tensor.count(); ++i) to[i] = raw[i] != 0 ? 1 : 0;
  } else if (bits < 8) {
    const int mask = (1 << bits) - 1, sign = is_integer(dtype) && is_signed(dtype) ? 1 << (bits - 1) : 0;
    for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
      const int code = static_cast<uint8_t>(raw[i * bits / 8]) >> (i * bits % 8) & mask;
      to[i] = static_cast<uint8_t>((code ^ sign) - sign);
    }
  } else if (tensor.count() > 0) {
    std::memcpy(to, raw.data(), tensor.bytes());
  }
  return tensor;
}

std::string pack(const Tensor& tensor) {
  const auto* from = static_cast<const char*>(tensor.data());
  const int bits = stored_bits(tensor.dtype());
  if (bits >= 8) return {from, from + tensor.bytes()};
  std::string raw(stored_bytes(tensor.dtype(), tensor.count()), '\0');
  for (int64_t i = 0; i < tensor.count(); ++i) {
    char& byte = raw[i * bits / 8];
    byte = static_cast<char>(byte | (from[i] & ((1 << bits) - 1)) << (i * bits % 8));
  }
  return raw;
}

Tensor read_strings(const TensorProto& tensor) {
  std::vector<std::string> strings;
  for (pbf_reader reader = reader_of(tensor.message); reader.next(6, pbf_wire_type::length_delimited);) {
    strings.push_back(reader.get_string());
  }
  require(static_cast<int64_t>(strings.size()) == element_count(tensor.shape),
          "tensor \"{}\" of shape {} holds {} strings", tensor.name, tensor.shape, strings.size());
  return Tensor::of(tensor.shape, strings);
}

Tensor read_sparse(const TensorProto& tensor) {
  if (tensor.dtype == DType::string || element_count(tensor.shape) > max_sparse_elements) {
    unsupported("sparse tensor \"{}\" {}{} must hold numbers, and at most {} of them", tensor.name, tensor.dtype,
                tensor.shape, max_sparse_elements);
  }
  const Tensor values = read_tensor(tensor.sparse[0]), indices = read_tensor(tensor.sparse[1]);
  Tensor dense(tensor.dtype, tensor.shape);
  // An index is either one number, into the flattened tensor, or a number for each axis.
  const Shape limits = indices.rank() == 2 ? tensor.shape : Shape{dense.count()};
  const Ints index = to_ints(indices);
  require(index.size() == values.count() * limits.size(), "sparse tensor \"{}\" has {} values but indices of shape {}",
          tensor.name, values.count(), indices.shape());
  const size_t size = size_of(tensor.dtype);
  for (int64_t i = 0, next = 0; i < values.count(); ++i) {
    int64_t place = 0;
    for (const int64_t limit : limits) {
      const int64_t at = index[next++];
      require(at >= 0 && at < limit, "sparse tensor \"{}\" has the index {} where the size is {}", tensor.name, at,
              limit);
      place = place * limit + at;
    }
    std::memcpy(static_cast<char*>(dense.data()) + place * size, static_cast<const char*>(values.data()) + i * size,
                size);
  }
  return dense;
}

void write_header(protozero::pbf_writer& writer, std::string_view name, DType dtype, const Shape& shape) {
  for (const int64_t size : shape) writer.add_int64(1, size);
  writer.add_int32(2, dtype_to_onnx(dtype));
  writer.add_string(8, std::string(name));
}

// Sequences and optionals share one layout, in which each kind of item has a number and a field.
struct ItemKind {
  DType container;  ///< f32 stands for any tensor.
  int number;
  uint32_t field;
};
constexpr ItemKind item_kinds[] = {{DType::f32, 1, 3}, {DType::sequence, 3, 5}, {DType::optional, 5, 7}};

NamedTensor read_value(std::string_view bytes, DType expected, int depth) {
  if (!is_container(expected)) {
    const TensorProto tensor = parse_tensor(bytes);
    return {std::string(tensor.name), read_tensor(ExternalData().resolve(tensor))};
  }
  require(depth <= max_nesting, "sequences are nested more than {} deep", max_nesting);
  std::string name;
  std::vector<Tensor> items;
  for (pbf_reader reader = reader_of(bytes); reader.next();) {
    const ItemKind* kind = std::ranges::find_if(
        item_kinds, [&](const ItemKind& k) { return bytes_field(k.field) == reader.tag_and_type(); });
    if (kind != std::end(item_kinds)) {
      items.push_back(read_value(get_bytes(reader), kind->container, depth + 1).tensor);
    } else if (reader.tag_and_type() == bytes_field(1)) {
      name = reader.get_string();
    } else {
      require(reader.tag_and_type() == varint_field(2), "it is not a {} of tensors", expected);
      reader.skip();
    }
  }
  require(expected == DType::sequence || items.size() <= 1, "an optional holds {} values", items.size());
  Tensor container(expected, {static_cast<int64_t>(items.size())});
  std::ranges::copy(items, container.values<Tensor>().begin());
  return {name, container};
}

}  // namespace

std::string_view ExternalData::open(std::string_view location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second->bytes();
  require(!model_.empty(), "its values are in the file \"{}\", so the model has to be opened by its path", location);
  std::string relative(location);
  std::ranges::replace(relative, '\\', '/');
  const fs::path folder = fs::absolute(model_).parent_path(), path = folder / relative;
  require(relative.find('\0') == std::string::npos && lies_within(path.lexically_normal(), folder.lexically_normal()),
          "its values are in \"{}\", which is outside the model's folder", location);
  std::error_code error;
  const fs::path target = fs::canonical(path, error);
  require(!error, "its values are in \"{}\", which cannot be opened: {}", path, error.message());
  // In Hugging Face's cache, the model and its data are both links into one other folder.
  require(lies_within(target, fs::canonical(folder, error)) ||
              lies_within(target, fs::canonical(model_, error).parent_path()),
          "its values are in \"{}\", which is a link that leads outside the model's folder", location);
  return files_.emplace(location, MappedFile::open(path, true)).first->second->bytes();
}

TensorProto ExternalData::resolve(TensorProto tensor) {
  for (TensorProto& part : tensor.sparse) part = resolve(part);
  if (tensor.external.empty()) return tensor;
  const std::string_view location = tensor.external["location"];
  const size_t offset = number_at(tensor, "offset").value_or(0);
  const size_t length = stored_bytes(tensor.dtype, element_count(tensor.shape));
  // A length of 0 is what some writers give for "not stated".
  if (const size_t stated = number_at(tensor, "length").value_or(0); stated != 0) require_bytes(tensor, stated);
  try {
    const std::string_view file = open(location);
    // Weights can begin with any bytes, but hardly with this long signature.
    if (identify_file(file) == FileKind::git_lfs_pointer) {
      refuse_file(format("\"{}\"", location), FileKind::git_lfs_pointer, "the model's data");
    }
    require(offset <= file.size() && length <= file.size() - offset,
            "its values are {} bytes at offset {} of \"{}\", which is truncated: it has only {} bytes", length, offset,
            location, file.size());
    tensor.raw = file.substr(offset, length);
  } catch (const Error& error) {
    fail(error.kind(), format("tensor \"{}\": {}", tensor.name, error.what()));
  }
  tensor.external.clear();
  return tensor;
}

Tensor read_tensor(const TensorProto& tensor) {
  if (!tensor.sparse.empty()) return read_sparse(tensor);
  if (tensor.dtype == DType::string) return read_strings(tensor);
  const bool is_raw = tensor.raw && !tensor.raw->empty();
  const std::string listed = is_raw ? "" : parsing([&] { return listed_values(tensor); });
  const std::string_view raw = is_raw ? *tensor.raw : listed;
  require_bytes(tensor, raw.size());
  return unpack(tensor.dtype, tensor.shape, raw);
}

Tensor read_first_values(const TensorProto& tensor, int64_t count) {
  count = std::min(count, element_count(tensor.shape));
  if (!tensor.raw || tensor.raw->empty() || tensor.dtype == DType::string) {
    return copy_strided(read_tensor(tensor), {count}, {1});
  }
  require_bytes(tensor, tensor.raw->size());
  return unpack(tensor.dtype, {count}, *tensor.raw);
}

std::string write_tensor(std::string_view name, const Tensor& tensor) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  if (is_container(tensor.dtype())) {
    writer.add_string(1, std::string(name));
    const ItemKind* kind = item_kinds;
    for (const Tensor& item : tensor.values<Tensor>()) {
      if (is_container(item.dtype())) kind = std::ranges::find(item_kinds, item.dtype(), &ItemKind::container);
      writer.add_bytes(kind->field, write_tensor("", item));
    }
    writer.add_int32(2, kind->number);
    return bytes;
  }
  write_header(writer, name, tensor.dtype(), tensor.shape());
  if (tensor.dtype() == DType::string) {
    for (const std::string& text : tensor.values<std::string>()) writer.add_bytes(6, text);
  } else {
    if (tensor.bytes() > INT32_MAX) unsupported("\"{}\" is over 2 GB, which is too large for an ONNX tensor", name);
    writer.add_bytes(9, pack(tensor));
  }
  return bytes;
}

std::string write_weight_reference(const TensorProto& tensor, size_t index) {
  std::string entry, bytes;
  protozero::pbf_writer entry_writer(entry), writer(bytes);
  entry_writer.add_string(1, std::string(weight_key));
  entry_writer.add_string(2, std::to_string(index));
  write_header(writer, tensor.name, tensor.dtype, tensor.shape);
  writer.add_bytes(13, entry);
  writer.add_int32(14, 1);
  return bytes;
}

std::optional<size_t> weight_reference(const TensorProto& tensor) { return number_at(tensor, weight_key); }

}  // namespace camshaft::onnx

namespace camshaft {

NamedTensor parse_onnx_tensor(std::string_view bytes, DType expected) {
  return onnx::parsing([&] { return onnx::read_value(bytes, expected, 0); });
}

std::string serialize_onnx_tensor(const NamedTensor& tensor) { return onnx::write_tensor(tensor.name, tensor.tensor); }

}  // namespace camshaft
