// The values of ONNX's tensors, in each of their encodings.
#pragma once

#include <filesystem>

#include "formats/onnx/proto.h"

namespace camshaft {
class MappedFile;
}

namespace camshaft::onnx {

/// The files beside a model that hold its tensors' values.
class ExternalData {
 public:
  /// `model` is empty for a model that came from no file.
  explicit ExternalData(std::filesystem::path model = {}) : model_(std::move(model)) {}

  /// `tensor`, with any external values as its raw ones. They last as long as this object.
  TensorProto resolve(TensorProto tensor);

 private:
  std::string_view open(std::string_view location);

  std::filesystem::path model_;
  std::map<std::string, std::shared_ptr<const MappedFile>, std::less<>> files_;
};

/// A copy of the values, which must not be external. Throws unless there are as many as the shape holds.
Tensor read_tensor(const TensorProto& tensor);
/// At most the first `count` values, as a vector. It checks what `read_tensor` does, but touches few pages.
Tensor read_first_values(const TensorProto& tensor, int64_t count);

std::string write_tensor(std::string_view name, const Tensor& tensor);
/// A tensor's message without its values, which are instead those of weight number `index`.
std::string write_weight_reference(const TensorProto& tensor, size_t index);
/// The number that `write_weight_reference` was given, if that wrote the tensor.
std::optional<size_t> weight_reference(const TensorProto& tensor);

}  // namespace camshaft::onnx
