#include "formats/weight_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/tensor.h"
#include "camshaft/weight_file.h"
#include "formats/npy.h"
#include "formats/zip.h"
#include "graph/inference.h"

namespace camshaft {
namespace {

using NamedTensors = std::vector<NamedTensor>;
using Owner = std::shared_ptr<const void>;

constexpr std::string_view weight_files = "a weight file (safetensors, .npz or TVM's .params)";

/// Calls `work`, and puts the tensor's name before whatever it throws.
template <class Work>
auto naming(std::string_view name, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.kind(), format("tensor \"{}\": {}", name, error.what()));
  }
}

/// As `tensor_from_bytes`, where the file states how many bytes the tensor has: the first `size` of `bytes`.
Tensor sized_tensor(DType dtype, const Shape& shape, uint64_t size, std::string_view bytes, const Owner& owner) {
  const uint64_t needed = element_count(shape) * size_of(dtype);
  require(size == needed, "{}{} takes {} bytes, but the file gives it {}", dtype, shape, needed, size);
  return tensor_from_bytes(dtype, shape, bytes, owner);
}

/// The row of a format's table of types in which a weight is stored.
template <class Type, size_t count>
const Type& stored_type(const Type (&types)[count], const Tensor& weight) {
  const Type* own = std::ranges::find(types, weight.dtype(), &Type::dtype);
  return own != std::end(types) ? *own : *std::ranges::find(types, npy_dtype(weight.dtype()), &Type::dtype);
}

// ---- safetensors: the length of a JSON header, the header, and the tensors' bytes without gaps ----

struct SafetensorsType {
  std::string_view code;
  DType dtype;
};

constexpr SafetensorsType safetensors_types[] = {
    {"BOOL", DType::boolean},
    {"I8", DType::i8},
    {"U8", DType::u8},
    {"I16", DType::i16},
    {"U16", DType::u16},
    {"I32", DType::i32},
    {"U32", DType::u32},
    {"I64", DType::i64},
    {"U64", DType::u64},
    {"F16", DType::f16},
    {"BF16", DType::bf16},
    {"F32", DType::f32},
    {"F64", DType::f64},
    {"F8_E4M3", DType::f8e4m3fn},
    {"F8_E4M3FNUZ", DType::f8e4m3fnuz},
    {"F8_E5M2", DType::f8e5m2},
    {"F8_E5M2FNUZ", DType::f8e5m2fnuz},
    {"F8_E8M0", DType::f8e8m0},
};

constexpr std::string_view safetensors_metadata = "__metadata__";

struct SafetensorsEntry {
  std::string name;
  DType dtype;
  Shape shape;
  std::pair<int64_t, int64_t> offsets;
};

Ints counts_at(const nlohmann::json& entry, const char* key) {
  const auto is_count = [](const nlohmann::json& item) { return item.is_number_unsigned(); };
  const auto list = entry.find(key);
  require(list != entry.end() && list->is_array() && list->size() <= max_rank &&
              std::all_of(list->begin(), list->end(), is_count),
          "its \"{}\" is missing or damaged", key);
  return list->get<Ints>();
}

SafetensorsEntry read_entry(const std::string& name, const nlohmann::json& entry) {
  const auto code = entry.find("dtype");
  require(code != entry.end() && code->is_string(), "its \"dtype\" is missing or damaged");
  const auto* type = std::ranges::find(safetensors_types, code->get<std::string>(), &SafetensorsType::code);
  if (type == std::end(safetensors_types)) unsupported("the type {} is not supported", code->get<std::string>());
  const Ints offsets = counts_at(entry, "data_offsets");
  require(offsets.size() == 2 && offsets[0] >= 0 && offsets[0] <= offsets[1], "its \"data_offsets\" is damaged");
  return {name, type->dtype, counts_at(entry, "shape"), {offsets[0], offsets[1]}};
}

NamedTensors parse_safetensors(std::string_view bytes, const Owner& owner) {
  constexpr uint64_t max_header_bytes = 100'000'000;  // the format's own limit
  ByteReader reader(bytes);
  const std::string_view text = reader.take(reader.number(8));
  require(text.size() <= max_header_bytes, "its header has {} bytes, and the limit is {}", text.size(),
          max_header_bytes);
  const auto header = nlohmann::json::parse(text, nullptr, false);
  require(header.is_object(), "its header is not valid JSON");
  std::vector<SafetensorsEntry> entries;
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    if (entry.key() == safetensors_metadata) continue;
    entries.push_back(naming(entry.key(), [&] { return read_entry(entry.key(), *entry); }));
  }
  std::ranges::stable_sort(entries, {}, &SafetensorsEntry::offsets);

  NamedTensors tensors;
  int64_t end = 0;
  for (const SafetensorsEntry& entry : entries) {
    naming(entry.name, [&] {
      require(entry.offsets.first == end, "it begins at {}, but the one before ends at {}", entry.offsets.first, end);
      const int64_t size = entry.offsets.second - end;
      tensors.push_back({entry.name, sized_tensor(entry.dtype, entry.shape, size, reader.rest(), owner)});
      end += std::ssize(reader.take(size));
    });
  }
  require(reader.rest().empty(), "{} bytes follow its last tensor", reader.rest().size());
  return tensors;
}

void write_safetensors(const Weights& weights, const ByteSink& write) {
  // With the widest elements first, every tensor is aligned.
  std::multimap<size_t, const Weights::value_type*, std::greater<>> ordered;
  for (const auto& weight : weights)
    ordered.emplace(size_of(stored_type(safetensors_types, weight.second).dtype), &weight);

  nlohmann::json header = nlohmann::json::object();
  size_t end = 0;
  for (const auto& [element_bytes, weight] : ordered) {
    const auto& [name, values] = *weight;
    require(name != safetensors_metadata, "safetensors keeps the name \"{}\" for itself", name);
    const size_t start = std::exchange(end, end + values.count() * element_bytes);
    header[name] = {{"dtype", stored_type(safetensors_types, values).code},
                    {"shape", values.shape()},
                    {"data_offsets", {start, end}}};
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const nlohmann::json::type_error&) {
    invalid("a weight's name is not UTF-8, which safetensors needs");
  }
  text.resize(round_up(std::ssize(text), 8), ' ');
  write(little_endian(text.size(), 8) + text);
  for (const auto& [element_bytes, weight] : ordered) {
    write(bytes_of(weight->second.cast(stored_type(safetensors_types, weight->second).dtype)));
  }
}

// ---- TVM: a list of names, and then a record for each, with no padding ----

constexpr uint64_t tvm_list_magic = 0xF7E58D4F05049CB7, tvm_tensor_magic = 0xDD5E40F096B4A13F;

/// DLPack's name for a type.
struct TvmType {
  std::pair<uint64_t, uint64_t> code_and_bits;
  DType dtype;
};

constexpr TvmType tvm_types[] = {
    {{6, 8}, DType::boolean},   {{1, 1}, DType::boolean},  // as older releases spell it
    {{0, 8}, DType::i8},        {{1, 8}, DType::u8},      {{0, 16}, DType::i16},        {{1, 16}, DType::u16},
    {{0, 32}, DType::i32},      {{1, 32}, DType::u32},    {{0, 64}, DType::i64},        {{1, 64}, DType::u64},
    {{2, 16}, DType::f16},      {{4, 16}, DType::bf16},   {{2, 32}, DType::f32},        {{2, 64}, DType::f64},
    {{10, 8}, DType::f8e4m3fn}, {{12, 8}, DType::f8e5m2}, {{11, 8}, DType::f8e4m3fnuz}, {{13, 8}, DType::f8e5m2fnuz},
    {{14, 8}, DType::f8e8m0},
};

Tensor read_tvm_tensor(ByteReader& reader, const Owner& owner) {
  require(reader.number(8) == tvm_tensor_magic, "its record is damaged");
  reader.take(16);  // a reserved field, and the device that it was saved from
  const uint64_t rank = reader.number(4), code = reader.number(1), bits = reader.number(1), lanes = reader.number(2);
  const TvmType* type = std::ranges::find(tvm_types, std::pair(code, bits), &TvmType::code_and_bits);
  if (type == std::end(tvm_types) || lanes != 1) {
    unsupported("DLPack's type {} with {} bits and {} lanes is not supported", code, bits, lanes);
  }
  const Shape shape = reader.shape(rank, 8);
  const uint64_t size = reader.number(8);
  Tensor tensor = sized_tensor(type->dtype, shape, size, reader.rest(), owner);
  reader.take(size);
  return tensor;
}

NamedTensors parse_tvm(std::string_view bytes, const Owner& owner) {
  ByteReader reader(bytes);
  reader.take(16);  // the magic, and a reserved field
  NamedTensors tensors;
  for (uint64_t left = reader.number(8); left > 0; --left) {
    tensors.push_back({std::string(reader.take(reader.number(8)))});
  }
  const uint64_t count = reader.number(8);
  require(count == tensors.size(), "it has {} names but {} tensors", tensors.size(), count);
  for (NamedTensor& each : tensors) each.tensor = naming(each.name, [&] { return read_tvm_tensor(reader, owner); });
  return tensors;
}

void write_tvm(const Weights& weights, const ByteSink& write) {
  const auto word = [](uint64_t value) { return little_endian(value, 8); };
  std::string names = word(tvm_list_magic) + word(0) + word(weights.size());
  for (const auto& [name, values] : weights) names += word(name.size()) + name;
  write(names + word(weights.size()));
  for (const auto& [name, values] : weights) {
    constexpr uint64_t first_cpu = 1;
    const TvmType& type = stored_type(tvm_types, values);
    const Tensor stored = values.cast(type.dtype);
    std::string record = word(tvm_tensor_magic) + word(0) + word(first_cpu) + little_endian(stored.rank(), 4) +
                         little_endian(type.code_and_bits.first, 1) + little_endian(type.code_and_bits.second, 1) +
                         little_endian(1, 2);
    for (const int64_t size : stored.shape()) record += word(size);
    write(record + word(stored.bytes()));
    write(bytes_of(stored));
  }
}

// ---- NumPy: a zip archive of .npy files ----

constexpr std::string_view npy_suffix = ".npy";

NamedTensors parse_npz(std::string_view bytes) {
  NamedTensors tensors;
  visit_zip(bytes, [&](std::string_view name, std::string_view contents) {
    if (name.ends_with(npy_suffix)) name.remove_suffix(npy_suffix.size());
    tensors.push_back({std::string(name), naming(name, [&] { return parse_npy(contents); })});
  });
  return tensors;
}

void write_npz(const Weights& weights, const ByteSink& write) {
  ZipWriter archive(write);
  for (const auto& [name, values] : weights) {
    const Tensor stored = values.cast(npy_dtype(values.dtype()));
    archive.add(name + std::string(npy_suffix), {npy_header(stored), bytes_of(stored)});
  }
  archive.finish();
}

// ---- Any of them ----

/// Every format has a zero among its first nine bytes, so what has none is a C string, with or without its end.
void refuse_c_string(std::string_view bytes, std::string_view subject) {
  constexpr size_t longest_length = 3, longest_path = 4096;  // The first is of a safetensors header.
  const std::string_view text = bytes.substr(0, bytes.find('\0'));
  if (text.size() + 1 < bytes.size() || text.size() > longest_path) return;
  const FileKind kind = identify_file(text);
  const bool is_start = is_weight_file(kind) || (kind == FileKind::zip && text.size() <= 8);
  require(!is_start && text.size() > longest_length,
          "{} ends after {} bytes, where a weight file has its first zero byte: it seems to have passed through a C "
          "string, so give a pointer and a length instead",
          subject, text.size());
  const bool is_name = kind == FileKind::unknown && std::ranges::none_of(text, [](unsigned char c) { return c < ' '; });
  require(!is_name, "{} is the text \"{}\", which looks like a file's name rather than its contents: give it as a path",
          subject, text);
}

Weights by_name(const NamedTensors& tensors, std::string_view subject) {
  Weights weights;
  for (const auto& [name, values] : tensors) {
    require(weights.emplace(name, values).second, "{} has two tensors named \"{}\"", subject, name);
  }
  return weights;
}

void write_as(WeightFormat format, const Weights& weights, const ByteSink& write) {
  for (const auto& [name, values] : weights) {
    require(values && !is_object(values.dtype()), "the weight \"{}\" must be a tensor of numbers, not {}", name,
            to_string(values, 0));
  }
  switch (format) {
    case WeightFormat::safetensors: return write_safetensors(weights, write);
    case WeightFormat::npz: return write_npz(weights, write);
    case WeightFormat::tvm: return write_tvm(weights, write);
  }
}

WeightFormat format_named_by(const std::filesystem::path& path) {
  const std::string suffix = lower_case_suffix(path);
  if (suffix == ".safetensors") return WeightFormat::safetensors;
  if (suffix == ".npz") return WeightFormat::npz;
  require(suffix == ".params", "cannot write \"{}\": a weight file's name ends in .safetensors, .npz or .params", path);
  return WeightFormat::tvm;
}

}  // namespace

bool is_weight_file(FileKind kind) {
  return kind == FileKind::safetensors || kind == FileKind::npz || kind == FileKind::tvm_params;
}

NamedTensors parse_weight_file(std::string_view bytes, std::string_view subject, const Owner& owner) {
  refuse_c_string(bytes, subject);
  const FileKind kind = identify_file(bytes);
  if (!is_weight_file(kind)) refuse_file(subject, kind, weight_files);
  try {
    if (kind == FileKind::npz) return parse_npz(bytes);
    return kind == FileKind::safetensors ? parse_safetensors(bytes, owner) : parse_tvm(bytes, owner);
  } catch (const Error& error) {
    fail(error.kind(), format("cannot read {}: {}", subject, error.what()));
  }
}

void require_path_not_contents(const std::filesystem::path& path) {
  constexpr std::string_view advice = "give the contents as a span of bytes";
  const std::string& text = path.native();
  require(text.find('\0') == std::string::npos, "a weight file's contents were given as its path: {}", advice);
  const bool is_start = is_weight_file(identify_file(text)) || text.starts_with("PK\x03\x04");
  require(!is_start,
          "a weight file's contents were given as its path, in a C string that ends at their first zero byte: {}",
          advice);
}

Weights read_weights(const std::filesystem::path& path) {
  require_path_not_contents(path);
  const std::string subject = format("\"{}\"", path);
  return by_name(parse_weight_file(MappedFile::open(path)->bytes(), subject), subject);
}

Weights read_weights(std::span<const std::byte> contents) {
  return by_name(parse_weight_file(as_text(contents), "the data"), "the data");
}

void write_weights(const std::filesystem::path& path, const Weights& weights) {
  const WeightFormat format = format_named_by(path);
  AtomicFileWriter file(path);
  write_as(format, weights, [&](std::string_view bytes) { file.write(bytes); });
  file.commit();
}

std::vector<std::byte> serialize_weights(const Weights& weights, WeightFormat format) {
  std::vector<std::byte> all;
  write_as(format, weights, [&](std::string_view bytes) {
    const auto more = std::as_bytes(std::span(bytes));
    all.insert(all.end(), more.begin(), more.end());
  });
  return all;
}

}  // namespace camshaft
