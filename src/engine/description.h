// A portable model, less its weights' values, as the FlatBuffer of description.fbs.
#pragma once

#include "engine/portable_model.h"

namespace camshaft {

/// The same model gives the same bytes.
std::string encode_description(const PortableModel& model, const SaveOptions& options);

/// Gives the source of each weight's values, in order, from the type and shape in which they are stored.
using WeightSources = std::function<Weight::Source(const std::string& name, DType stored, const Shape& shape)>;

/// Trusts nothing: graphs are built again node by node, so that their types are inferred afresh.
PortableModel decode_description(const std::string& bytes, const WeightSources& sources);

}  // namespace camshaft
