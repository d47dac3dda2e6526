#include "camshaft/tensor_file.h"

#include "base/error.h"
#include "base/file.h"
#include "formats/npy.h"
#include "formats/onnx/onnx.h"
#include "formats/zip.h"

namespace camshaft {
namespace {

std::vector<NamedTensor> parse_npz(std::string_view bytes) {
  std::vector<NamedTensor> tensors;
  visit_zip(bytes, [&](std::string_view name, std::string_view contents) {
    constexpr std::string_view suffix = ".npy";
    if (name.ends_with(suffix)) name.remove_suffix(suffix.size());
    try {
      tensors.push_back({std::string(name), parse_npy(contents)});
    } catch (const Error& error) {
      fail(error.kind(), format("array \"{}\": {}", name, error.what()));
    }
  });
  return tensors;
}

}  // namespace

std::vector<NamedTensor> read_tensors(const std::filesystem::path& path, DType expected) {
  const auto file = MappedFile::open(path);
  const FileKind kind = identify_file(file->bytes());
  try {
    if (kind == FileKind::npy) return {{"", parse_npy(file->bytes())}};
    if (kind == FileKind::npz) return parse_npz(file->bytes());
    if (kind == FileKind::unknown) {
      const NamedTensor parsed = parse_onnx_tensor(file->bytes(), expected);
      return {{parsed.name, parsed.tensor.clone()}};  // It must not refer to the mapping.
    }
  } catch (const Error& error) {
    const char* tried = kind == FileKind::unknown ? " as a .npy, .npz or ONNX .pb tensor" : "";
    fail(error.kind(), format("cannot read \"{}\"{}: {}", path, tried, error.what()));
  }
  refuse_file(format("\"{}\"", path), kind, "a .npy, .npz or ONNX .pb tensor");
}

}  // namespace camshaft
