// Reading ONNX models and tensors.
#pragma once

#include <filesystem>

#include "camshaft/tensor_file.h"
#include "formats/model_source.h"

namespace camshaft {

/// Weights are read on demand from the model's files, until they are detached or moved. Unsupported operators are no
/// error yet: importing lists them all in one.
std::unique_ptr<ModelSource> open_onnx(const std::filesystem::path& path);
/// A model in memory, which is copied. It cannot have external data.
std::unique_ptr<ModelSource> parse_onnx(std::string_view bytes);
/// The inverse of `ModelSource::serialize`, given that source's weights in order.
std::unique_ptr<ModelSource> restore_onnx(std::string_view bytes, std::vector<std::shared_ptr<Weight>> weights);

/// A `TensorProto`, or a `SequenceProto` or `OptionalProto` if `expected` is a container.
NamedTensor parse_onnx_tensor(std::string_view bytes, DType expected = DType::f32);
std::string serialize_onnx_tensor(const NamedTensor& tensor);

}  // namespace camshaft
