// The engine file: a header, the description, and then the weights, each under a checksum. See docs/engine-file.md.
#pragma once

#include "engine/portable_model.h"

namespace camshaft {

/// Hands the file's bytes to `write` in order, holding one weight in memory at a time.
void write_engine(const PortableModel& model, const std::function<void(const void* data, size_t bytes)>& write);

/// Where an engine is read from.
struct EngineBytes {
  std::string subject;  ///< For messages: the quoted path, or "the data".
  uint64_t size = 0;
  std::function<void(uint64_t offset, void* to, size_t bytes)> read;
};

/// The model's weights go on reading from `file`, and are checked as they do, until they are detached.
PortableModel read_engine(const std::shared_ptr<const EngineBytes>& file);

}  // namespace camshaft
