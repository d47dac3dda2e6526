#include "engine/engine_file.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/file.h"
#include "engine/checksum.h"
#include "engine/description.h"

namespace camshaft {
namespace {

static_assert(std::endian::native == std::endian::little, "engine files are little-endian");

constexpr uint64_t format_version = 1;

struct Header {
  char magic[8] = {};
  uint64_t version = format_version;
  uint64_t description_bytes = 0;
  uint64_t description_checksum = 0;
};

/// Each weight's checksum has a seed of its own, so that weights cannot change places, or files, unnoticed.
uint64_t weight_seed(const Header& header, uint64_t offset) { return header.description_checksum + offset; }

/// Memory for weights on their way to being packed. Most of the time that reading into fresh memory takes goes to the
/// kernel's clearing it, so blocks that nobody holds any more are used again.
class ReadBuffers {
 public:
  Tensor take(DType dtype, const Shape& shape, size_t bytes) {
    constexpr size_t largest_kept = size_t{32} << 20;
    if (bytes > largest_kept) {
      const std::shared_ptr<void> memory = allocate_weight(bytes);
      return Tensor::borrow(dtype, shape, memory.get(), memory);
    }
    const std::lock_guard lock(mutex_);
    auto block = std::ranges::find_if(blocks_, [](const Block& each) { return each.memory.use_count() == 1; });
    if (block == blocks_.end())
      block = blocks_.insert(block, {allocate_host(bytes), bytes});
    else if (block->bytes < bytes)
      *block = {allocate_host(bytes), bytes};
    return Tensor::borrow(dtype, shape, block->memory.get(), block->memory);
  }

 private:
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes;
  };
  std::mutex mutex_;
  std::vector<Block> blocks_;
};

void require_bytes(const EngineBytes& file, uint64_t offset, uint64_t count) {
  require(count <= file.size - offset, "{} is cut short: it ends after {} bytes", file.subject, file.size);
}

Header read_header(const EngineBytes& file) {
  Header header;
  require_bytes(file, 0, sizeof header);
  file.read(0, &header, sizeof header);
  if (header.version > format_version) {
    unsupported("{} comes from a newer release of Camshaft: its format is version {}, and this release reads up to {}",
                file.subject, header.version, format_version);
  }
  return header;
}

std::string read_description(const EngineBytes& file, const Header& header) {
  require_bytes(file, sizeof header, header.description_bytes);
  std::string bytes(header.description_bytes, '\0');
  file.read(sizeof header, bytes.data(), bytes.size());
  require(checksum(bytes.data(), bytes.size(), header.version) == header.description_checksum,
          "{} is damaged: its description fails its checksum", file.subject);
  return bytes;
}

}  // namespace

void write_container(std::string_view magic, const PortableModel& model, const SaveOptions& options,
                     const std::function<void(const void* data, size_t bytes)>& write) {
  const std::string description = encode_description(model, options);
  Header header{.description_bytes = description.size(),
                .description_checksum = checksum(description.data(), description.size(), format_version)};
  magic.copy(header.magic, sizeof header.magic);
  write(&header, sizeof header);
  write(description.data(), description.size());
  if (options.strip_weights) return;
  uint64_t offset = sizeof header + description.size();
  for (const StoredWeight& stored : model.weights) {
    const Tensor values = stored.weight->read_stored().cast(stored.dtype);
    const uint64_t sum = checksum(values.data(), values.bytes(), weight_seed(header, offset));
    write(values.data(), values.bytes());
    write(&sum, sizeof sum);
    offset += values.bytes() + sizeof sum;
  }
}

std::shared_ptr<const EngineBytes> open_engine_bytes(const std::filesystem::path& path, bool may_be_empty) {
  const auto file = std::make_shared<const FileReader>(path, may_be_empty);
  const auto read = [file](uint64_t offset, void* to, size_t count) { file->read(offset, to, count); };
  return std::make_shared<const EngineBytes>(EngineBytes{format("\"{}\"", path), file->size(), read});
}

std::shared_ptr<const EngineBytes> open_engine_bytes(std::span<const std::byte> bytes) {
  require(!bytes.empty(), "the data is empty");
  const auto read = [bytes](uint64_t offset, void* to, size_t count) { std::memcpy(to, bytes.data() + offset, count); };
  return std::make_shared<const EngineBytes>(EngineBytes{"the data", bytes.size(), read});
}

std::string first_bytes(const EngineBytes& file) {
  std::string start(std::min<uint64_t>(file.size, file_signature_bytes), '\0');
  file.read(0, start.data(), start.size());
  return start;
}

bool looks_like_onnx(std::string_view first_bytes) {
  // Field 1 with a small number, and then the tag of a later field.
  return first_bytes.size() > 2 && first_bytes[0] == 0x08 && first_bytes[1] > 0 && first_bytes[1] < 32 &&
         first_bytes[2] > 0x08 && identify_file(first_bytes) == FileKind::unknown;
}

PortableModel read_container(const std::shared_ptr<const EngineBytes>& file) {
  const Header header = read_header(*file);
  const std::string description = read_description(*file, header);

  uint64_t end = sizeof header + description.size();
  const auto buffers = std::make_shared<ReadBuffers>();
  const auto weight_source = [&](const std::string& name, DType dtype, const Shape& shape) -> Weight::Source {
    const uint64_t offset = end, bytes = static_cast<uint64_t>(element_count(shape)) * size_of(dtype);
    end = std::min(end + bytes + sizeof(uint64_t), file->size + 1);  // held there, so that it cannot overflow
    return [=, seed = weight_seed(header, offset)] {
      require(offset < file->size, "{} was saved without its weights", file->subject);
      Tensor values = buffers->take(dtype, shape, bytes);
      uint64_t sum = 0;
      file->read(offset, values.data(), bytes);
      file->read(offset + bytes, &sum, sizeof sum);
      require(checksum(values.data(), bytes, seed) == sum, "{} is damaged: the weight \"{}\" fails its checksum",
              file->subject, name);
      // A bool that is neither 0 nor 1 is undefined in C++.
      return dtype == DType::boolean ? Tensor::borrow(DType::u8, shape, values.data()).cast(dtype) : values;
    };
  };

  PortableModel model;
  try {
    model = decode_description(description, weight_source);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::device) throw;
    if (error.kind() == ErrorKind::unsupported)
      unsupported("{} may need a newer release of Camshaft: {}", file->subject, error.what());
    invalid("{} is not a valid engine: {}", file->subject, error.what());
  }
  if (model.is_stripped) end = sizeof header + description.size();
  require_bytes(*file, 0, end);
  require(end == file->size, "{} is damaged: {} bytes follow the engine's end", file->subject, file->size - end);
  return model;
}

PortableModel read_engine(const std::shared_ptr<const EngineBytes>& file) {
  const std::string start = first_bytes(*file);
  require(!looks_like_onnx(start), "{} looks like an ONNX model, not a Camshaft engine: build an engine from it first",
          file->subject);
  require(!start.starts_with(timing_cache_magic), "{} is a timing cache, not a Camshaft engine", file->subject);
  if (!start.starts_with(engine_magic)) refuse_file(file->subject, identify_file(start), "a Camshaft engine");
  return read_container(file);
}

}  // namespace camshaft
