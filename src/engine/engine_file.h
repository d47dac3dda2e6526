// The engine file: a header, the description, and then the weights, each under a checksum. See docs/engine-file.md.
#pragma once

#include "engine/portable_model.h"

namespace camshaft {

/// A timing cache has the same form, under its own magic, and describes nothing but choices and code.
constexpr std::string_view engine_magic = "CAMSHAFT", timing_cache_magic = "CAMTIMES";

/// Hands the file's bytes to `write` in order, holding one weight in memory at a time.
void write_container(std::string_view magic, const PortableModel& model, const SaveOptions& options,
                     const std::function<void(const void* data, size_t bytes)>& write);

/// Where an engine is read from.
struct EngineBytes {
  std::string subject;  ///< For messages: the quoted path, or "the data".
  uint64_t size = 0;
  std::function<void(uint64_t offset, void* to, size_t bytes)> read;
};

std::shared_ptr<const EngineBytes> open_engine_bytes(const std::filesystem::path& path, bool may_be_empty = false);
/// The memory outlives the result.
std::shared_ptr<const EngineBytes> open_engine_bytes(std::span<const std::byte> bytes);

/// As many as `identify_file` looks at.
std::string first_bytes(const EngineBytes& file);
/// ONNX has no signature, but its writers all begin with the IR version.
bool looks_like_onnx(std::string_view first_bytes);

/// The model's weights go on reading from `file`, and are checked as they do, until they are detached.
PortableModel read_container(const std::shared_ptr<const EngineBytes>& file);
/// The same, once the file is known to be an engine. Says what any other is.
PortableModel read_engine(const std::shared_ptr<const EngineBytes>& file);

}  // namespace camshaft
