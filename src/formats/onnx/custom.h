// Nodes of operators that Camshaft lacks, which a user may have registered.
#pragma once

#include "formats/onnx/importer.h"

namespace camshaft::onnx {

/// The row of such an operator. It points into its arguments.
std::shared_ptr<const OnnxOp> custom_row(std::string_view domain, std::string_view name);
bool is_custom(const OnnxOp& op);
/// Whether it is built in or registered.
bool is_supported(const OnnxOp& op);
/// Lists every unsupported operator in one error.
void require_supported(const LinkedGraph& graph);

/// Defined with the builder, which a user's function calls and which imports nodes in turn.
Values import_custom(Importer& importer, Scope& scope, const LinkedNode& node);

}  // namespace camshaft::onnx
