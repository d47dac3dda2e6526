#include "engine/portable_model.h"

#include "base/error.h"
#include "formats/onnx/onnx.h"

namespace camshaft {

std::unique_ptr<ModelSource> restore_source(const PortableModel& model) {
  if (!model.source) return nullptr;
  if (model.source->format != "onnx") unsupported("this release cannot import a {} model", model.source->format);
  std::vector<std::shared_ptr<Weight>> weights(model.source->weight_count);
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = model.weights[i].weight;
  auto source = restore_onnx(model.source->bytes, std::move(weights));
  require(source->inputs().size() == model.inputs.size() && source->outputs().size() == model.outputs.size(),
          "the engine's source model has other inputs or outputs than the engine");
  return source;
}

}  // namespace camshaft
