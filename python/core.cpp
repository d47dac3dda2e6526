// camshaft._core: the public C++ API, bound as it is. The Python package above it knows about NumPy.
//
// Every call that may take one of the library's locks lets go of the GIL first, because the log callback takes the GIL
// from threads that hold those locks.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "addresses.h"
#include "camshaft/convert.h"
#include "camshaft/engine.h"
#include "network.h"
#include "unlocked.h"

namespace camshaft {
namespace {

namespace nb = nanobind;
using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

std::span<const std::byte> as_span(const Bytes& bytes) { return std::as_bytes(std::span(bytes.data(), bytes.size())); }

std::filesystem::path as_path(const nb::bytes& encoded) { return std::string_view(encoded.c_str(), encoded.size()); }

/// Names and metadata from files need not be UTF-8, nor then the messages that quote them.
nb::object as_text(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

nb::list as_text(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(as_text(text));
  return list;
}

/// A getter for a field of such text.
template <class Record, class Text>
auto text_of(Text Record::* field) {
  return [field](const Record& record) { return as_text(record.*field); };
}

DType dtype_named(std::string_view name) {
  for (int code = 0; code <= static_cast<int>(DType::optional); ++code) {
    if (to_string(static_cast<DType>(code)) == name) return static_cast<DType>(code);
  }
  throw Error(ErrorKind::invalid, "there is no element type named " + std::string(name));
}

void raise_error(std::string_view message, ErrorKind kind) {
  constexpr const char* kinds[] = {"invalid", "unsupported", "device", "internal"};
  const nb::object type = nb::module_::import_("camshaft._errors").attr("Error");
  PyErr_SetObject(type.ptr(), type(as_text(message), kinds[static_cast<int>(kind)]).ptr());
}

void translate_exception(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    raise_error(error.what(), error.kind());
  }
}

void forward_log(bool enabled) {
  if (!enabled) return set_log_callback({});
  set_log_callback([](LogLevel level, std::string_view message) {
    constexpr const char* methods[] = {"debug", "info", "warning"};
    const nb::gil_scoped_acquire gil;
    const nb::object logger = nb::module_::import_("logging").attr("getLogger")("camshaft");
    logger.attr(methods[static_cast<int>(level)])(as_text(message));
  });
}

Tensor tensor_of_numbers(std::string_view dtype, Shape shape, const Bytes& bytes) {
  Tensor tensor = Tensor::borrow(dtype_named(dtype), std::move(shape), bytes.data(), std::make_shared<Bytes>(bytes));
  if (tensor.dtype() >= DType::string || tensor.bytes() != bytes.size()) {
    throw Error(ErrorKind::invalid, "the bytes do not suit the tensor's type and shape");
  }
  return tensor;
}

Tensor tensor_at(std::string_view dtype, Shape shape, Address address) {
  return Tensor::borrow(dtype_named(dtype), std::move(shape), pointer(address));
}

Tensor tensor_of_strings(Shape shape, const std::vector<nb::bytes>& encoded) {
  std::vector<std::string> strings;
  strings.reserve(encoded.size());
  for (const nb::bytes& bytes : encoded) strings.emplace_back(bytes.c_str(), bytes.size());
  return Tensor::of(std::move(shape), strings);
}

Tensor tensor_of_items(std::string_view container, const std::vector<Tensor>& items) {
  Tensor tensor(dtype_named(container), {static_cast<int64_t>(items.size())});
  std::copy(items.begin(), items.end(), tensor.values<Tensor>().begin());
  return tensor;
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def_static("of_numbers", tensor_of_numbers)
      .def_static("of_strings", tensor_of_strings)
      .def_static("of_items", tensor_of_items)
      .def_static("at", tensor_at)
      .def_prop_ro("dtype", [](const Tensor& tensor) { return to_string(tensor.dtype()); })
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("address", [](const Tensor& tensor) { return reinterpret_cast<Address>(tensor.data()); })
      .def_prop_ro("bytes", &Tensor::bytes)
      .def(
          "numbers",
          [](Tensor& tensor) { return nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>>(tensor.data(), {tensor.bytes()}); },
          nb::rv_policy::reference_internal)
      .def("strings",
           [](const Tensor& tensor) {
             nb::list strings;
             for (const std::string& text : tensor.values<std::string>()) {
               strings.append(nb::bytes(text.data(), text.size()));
             }
             return strings;
           })
      .def("items", [](const Tensor& tensor) {
        return std::vector<Tensor>(tensor.values<Tensor>().begin(), tensor.values<Tensor>().end());
      });
}

/// New weights as Python passes them: tensors, a path that `os.fsencode` has encoded, or a file's bytes.
using GivenWeights = std::variant<Weights, nb::bytes, Bytes>;

/// The result borrows a file's bytes.
WeightSource weight_source(const GivenWeights& given) {
  if (const auto* path = std::get_if<nb::bytes>(&given)) return as_path(*path);
  if (const auto* bytes = std::get_if<Bytes>(&given)) return as_span(*bytes);
  return std::get<Weights>(given);
}

using TypeNames = std::map<std::string, std::string>;

std::map<std::string, DType> dtypes_named(const TypeNames& names) {
  std::map<std::string, DType> types;
  for (const auto& [input, name] : names) types[input] = dtype_named(name);
  return types;
}

void bind_options(nb::module_& module) {
  nb::enum_<ReportFormat>(module, "ReportFormat")
      .value("table", ReportFormat::table)
      .value("json", ReportFormat::json)
      .value("oneline", ReportFormat::oneline);
  nb::class_<BuildOptions>(module, "BuildOptions")
      .def(nb::init<>())
      .def_rw("device", &BuildOptions::device)
      .def_rw("precision", &BuildOptions::precision)
      .def_rw("shapes", &BuildOptions::shapes)
      .def_rw("arch", &BuildOptions::arch)
      .def_rw("threads", &BuildOptions::threads)
      .def_rw("progress", &BuildOptions::progress)
      .def_rw("log_report", &BuildOptions::log_report)
      .def_rw("samples", &BuildOptions::samples)
      .def_rw("tolerance", &BuildOptions::tolerance)
      .def_rw("keep_fp32", &BuildOptions::keep_fp32)
      .def("set_input_types",
           [](BuildOptions& options, const TypeNames& names) { options.input_types = dtypes_named(names); })
      .def("set_timing_cache",
           [](BuildOptions& options, const nb::bytes& path) { options.timing_cache = as_path(path); });
  nb::class_<LoadOptions>(module, "LoadOptions")
      .def(nb::init<>())
      .def_rw("device", &LoadOptions::device)
      .def_rw("threads", &LoadOptions::threads)
      .def_rw("recompile", &LoadOptions::recompile)
      .def_rw("log_report", &LoadOptions::log_report)
      .def(
          "set_weights",
          [](LoadOptions& options, const GivenWeights& given) { options.weights = weight_source(given); },
          nb::keep_alive<1, 2>());
}

void bind_inspection(nb::module_& module) {
  nb::class_<SourceNode>(module, "SourceNode")
      .def_prop_ro("name", text_of(&SourceNode::name))
      .def_prop_ro("kind", text_of(&SourceNode::kind));
  nb::class_<OperandInfo>(module, "OperandInfo")
      .def_prop_ro("name", text_of(&OperandInfo::name))
      .def_prop_ro("dtype", [](const OperandInfo& info) { return to_string(info.dtype); })
      .def_ro("shape", &OperandInfo::shape)
      .def_prop_ro("size_names", text_of(&OperandInfo::size_names))
      .def_ro("is_weight", &OperandInfo::is_weight)
      .def_ro("slot", &OperandInfo::slot)
      .def_ro("bytes", &OperandInfo::bytes);
  nb::class_<StepInfo>(module, "StepInfo")
      .def_prop_ro("name", text_of(&StepInfo::name))
      .def_ro("kind", &StepInfo::kind)
      .def_ro("nodes", &StepInfo::nodes)
      .def_ro("inputs", &StepInfo::inputs)
      .def_ro("outputs", &StepInfo::outputs)
      .def_ro("precision", &StepInfo::precision)
      .def_ro("layout", &StepInfo::layout)
      .def_ro("tactic", &StepInfo::tactic)
      .def_ro("depth", &StepInfo::depth)
      .def_ro("flops", &StepInfo::flops)
      .def_ro("bytes", &StepInfo::bytes)
      .def_ro("seconds", &StepInfo::seconds)
      .def_ro("peak_flops", &StepInfo::peak_flops)
      .def_ro("tactics", &StepInfo::tactics);
  nb::class_<Inspection>(module, "Inspection")
      .def_ro("shapes", &Inspection::shapes)
      .def_ro("steps", &Inspection::steps)
      .def_ro("folded", &Inspection::folded)
      .def_ro("memory_bytes", &Inspection::memory_bytes)
      .def_ro("peak_bandwidth", &Inspection::peak_bandwidth);
  nb::class_<Verification>(module, "Verification")
      .def_ro("matches", &Verification::matches)
      .def_ro("errors", &Verification::errors)
      .def_prop_ro("report", text_of(&Verification::report));
}

void bind_records(nb::module_& module) {
  nb::class_<WeightInfo>(module, "WeightInfo")
      .def_ro("name", &WeightInfo::name)
      .def("read", [](const WeightInfo& info) { return info.read(); }, Unlocked());
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro("dtype", [](const TensorInfo& info) { return to_string(info.dtype); })
      .def_ro("shape", &TensorInfo::shape)
      .def_ro("size_names", &TensorInfo::size_names)
      .def_prop_ro("item_dtype", [](const TensorInfo& info) { return to_string(info.item_dtype); })
      .def_ro("has_default", &TensorInfo::has_default);
  nb::class_<EngineSummary>(module, "EngineSummary")
      .def_ro("device", &EngineSummary::device)
      .def_ro("precision", &EngineSummary::precision)
      .def_ro("steps", &EngineSummary::steps)
      .def_ro("weight_bytes", &EngineSummary::weight_bytes)
      .def_prop_ro("fallbacks", text_of(&EngineSummary::fallbacks))
      .def_prop_ro("notes", text_of(&EngineSummary::notes))
      .def_ro("shapes", &EngineSummary::shapes)
      .def_prop_ro("widened", text_of(&EngineSummary::widened));
}

Location location(bool on_gpu) { return on_gpu ? Location::device : Location::host; }

void set_input(Context& context, std::string_view name, const Tensor& tensor, bool on_gpu) {
  context.set_input(name, tensor, location(on_gpu));
}

template <void (Context::*send)(std::string_view, void*, size_t, Location)>
void send_output(Context& context, std::string_view name, Address address, size_t bytes, bool on_gpu) {
  (context.*send)(name, pointer(address), bytes, location(on_gpu));
}

void set_stream(Context& context, Address stream) { context.set_stream(pointer(stream)); }

void bind_context(nb::module_& module) {
  nb::class_<Context>(module, "Context")
      .def("set_input", set_input)
      .def("set_output", send_output<&Context::set_output>)
      .def("copy_output", send_output<&Context::copy_output>, Unlocked())
      .def("set_stream", set_stream, Unlocked())
      .def("tie", &Context::tie, Unlocked())
      .def("set_seed", &Context::set_seed)
      .def("enqueue", &Context::enqueue, Unlocked())
      .def("wait", &Context::wait, Unlocked())
      .def("time_run", &Context::time_run, Unlocked())
      .def("profile", &Context::profile, Unlocked())
      .def("output_shape", &Context::output_shape, Unlocked())
      .def("output", &Context::output, Unlocked());
}

/// Calls `make` without the GIL, on a path that `os.fsencode` has encoded.
template <class Options, Engine (*make)(const std::filesystem::path&, const Options&)>
Engine from_file(const nb::bytes& encoded, const Options& options) {
  const std::filesystem::path path = as_path(encoded);
  WithoutGil unlocked;
  return make(path, options);
}

void refit(Engine& engine, const GivenWeights& given) {
  const WeightSource source = weight_source(given);
  WithoutGil unlocked;
  engine.refit(source);
}

void save(const Engine& engine, const nb::bytes& encoded, bool strip_weights) {
  const std::filesystem::path path = as_path(encoded);
  WithoutGil unlocked;
  engine.save(path, {strip_weights});
}

nb::bytes serialize(const Engine& engine, bool strip_weights) {
  std::vector<std::byte> bytes;
  {
    WithoutGil unlocked;
    bytes = engine.serialize({strip_weights});
  }
  return nb::bytes(bytes.data(), bytes.size());
}

nb::dict metadata(const Engine& engine) {
  nb::dict entries;
  for (const auto& [key, value] : engine.metadata()) entries[as_text(key)] = as_text(value);
  return entries;
}

nb::object report(const Engine& engine, ReportFormat format, const Shapes& shapes) {
  std::string text;
  {
    WithoutGil unlocked;
    text = engine.report(format, shapes);
  }
  return as_text(text);
}

Verification verify(const Engine& engine, const std::map<std::string, Tensor>& inputs,
                    std::optional<double> tolerance) {
  return engine.verify(inputs, {.tolerance = tolerance});
}

void bind_engine(nb::module_& module) {
  nb::class_<Engine>(module, "Engine")
      .def("inputs", &Engine::inputs, nb::rv_policy::copy)
      .def("outputs", &Engine::outputs, nb::rv_policy::copy)
      .def("metadata", metadata)
      .def("summary", &Engine::summary, Unlocked())
      .def("run", &Engine::run, Unlocked())
      .def("create_context", &Engine::create_context, Unlocked())
      .def("inspect", &Engine::inspect, Unlocked())
      .def("report", report)
      .def("verify", verify, nb::arg("inputs"), nb::arg("tolerance").none(), Unlocked())
      .def("weights", &Engine::weights, Unlocked())
      .def("refit", refit)
      .def("save", save)
      .def("serialize", serialize);
  module.def("build_file", from_file<BuildOptions, build>);
  module.def("load_file", from_file<LoadOptions, load>);
  module.def(
      "build_bytes", [](const Bytes& bytes, const BuildOptions& options) { return build(as_span(bytes), options); },
      Unlocked());
  module.def(
      "load_bytes", [](const Bytes& bytes, const LoadOptions& options) { return load(as_span(bytes), options); },
      Unlocked());
}

void bind_files(nb::module_& module) {
  nb::enum_<WeightFormat>(module, "WeightFormat")
      .value("safetensors", WeightFormat::safetensors)
      .value("npz", WeightFormat::npz)
      .value("tvm", WeightFormat::tvm);
  module.def("read_weights_file", [](const nb::bytes& encoded) {
    const std::filesystem::path path = as_path(encoded);
    WithoutGil unlocked;
    return read_weights(path);
  });
  module.def("read_weights_bytes", [](const Bytes& bytes) { return read_weights(as_span(bytes)); }, Unlocked());
  module.def("write_weights", [](const nb::bytes& encoded, const Weights& weights) {
    const std::filesystem::path path = as_path(encoded);
    WithoutGil unlocked;
    write_weights(path, weights);
  });
  module.def("serialize_weights", [](const Weights& weights, WeightFormat format) {
    const std::vector<std::byte> bytes = serialize_weights(weights, format);
    return nb::bytes(bytes.data(), bytes.size());
  });
  module.def("convert", [](const nb::bytes& from, const nb::bytes& to, bool comments, const Shapes& shapes,
                           const TypeNames& types) {
    const std::filesystem::path source = as_path(from), target = as_path(to);
    WithoutGil unlocked;
    convert(source, target, {comments, shapes, dtypes_named(types)});
  });
}

}  // namespace
}  // namespace camshaft

NB_MODULE(_core, module) {
  nanobind::set_leak_warnings(false);  // A program may well hold an engine until it exits.
  nanobind::register_exception_translator(camshaft::translate_exception);
  module.attr("version") = CAMSHAFT_VERSION;
  module.def("forward_log", camshaft::forward_log, camshaft::Unlocked());
  camshaft::bind_tensor(module);
  camshaft::bind_addresses(module);
  camshaft::bind_options(module);
  camshaft::bind_inspection(module);
  camshaft::bind_records(module);
  camshaft::bind_context(module);
  camshaft::bind_engine(module);
  camshaft::bind_files(module);
  camshaft::bind_network(module);
}
