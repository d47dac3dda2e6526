// Building, loading and running engines.
#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "camshaft/error.h"
#include "camshaft/tensor.h"

namespace camshaft {

/// Shapes by input name.
using Shapes = std::map<std::string, Shape>;

struct BuildOptions {
  /// "auto", "cpu", "cuda" or "cuda:N". "auto" takes a GPU if one can be used.
  std::string device = "auto";
  /// "fp32", "tf32", "fp16" or "bf16". If empty, the model computes in its own types.
  std::string precision;
  /// The input shapes to tune for. They are not limits: an engine runs every shape that its model can.
  std::vector<Shapes> shapes;
  /// Builds for a GPU architecture such as "sm_90", which then need not be present.
  std::string arch;
  /// CPU threads; 0 means as many as the process may use.
  int threads = 0;
  /// Told the stage's name and how much of it is done, from 0 to 1.
  std::function<void(std::string_view stage, double done)> progress;
};

struct LoadOptions {
  /// As for building. If empty, the kind of device that the engine was built for, or the CPU if that is absent.
  std::string device;
  int threads = 0;
};

/// An input or output, as the model declares it.
struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  std::optional<Shape> shape;           ///< -1 where the size varies; nothing if even the rank does.
  std::vector<std::string> size_names;  ///< The model's names for the sizes; empty strings where it has none.
  DType item_dtype = DType::f32;        ///< Of the tensors in a sequence or optional.
  bool has_default = false;             ///< An input that may be left out.
};

struct EngineSummary {
  std::string device;
  std::string precision;
  int steps = 0;
  size_t weight_bytes = 0;
  /// Steps that run in the slow reference evaluator, in the model's names.
  std::vector<std::string> fallbacks;
  /// Anything else that a user should know, such as a precision that the device lacks.
  std::vector<std::string> notes;
  /// What the engine was tuned for, with the shapes of other inputs added where they follow.
  std::vector<Shapes> shapes;
};

enum class Location : uint8_t { host, device };

/// The state of one run at a time: its memory and its stream. Give each thread its own.
class Context {
 public:
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Later runs read `tensor`, until it is replaced. For GPU memory, borrow the address and pass `Location::device`.
  void set_input(std::string_view name, const Tensor& tensor, Location location = Location::host);
  /// Later runs write an output to the caller's memory, or to the context's own again if `data` is null.
  void set_output(std::string_view name, void* data, size_t bytes, Location location = Location::host);
  /// Later runs go on the caller's `cudaStream_t`.
  void set_stream(void* stream);
  /// Restarts the model's random numbers.
  void set_seed(uint64_t seed);

  /// Runs and waits.
  void run();
  /// Starts a run, which on a GPU goes on after this returns.
  void enqueue();
  /// Waits for what was enqueued, and throws what it found wrong.
  void wait();
  /// Runs, and returns the seconds that the device took. Inputs that the last run uploaded are not uploaded again.
  double time_run();

  /// An output's shape for the present inputs. One that depends on data is known only after a run.
  std::optional<Shape> output_shape(std::string_view name);
  /// A copy, on the host, of an output of the last run.
  Tensor output(std::string_view name);

 private:
  friend class Engine;
  class State;
  explicit Context(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// A compiled model. Copies share it, and any thread may use it.
class Engine {
 public:
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const std::map<std::string, std::string>& metadata() const;
  EngineSummary summary() const;

  /// The outputs, in the order of `outputs()`.
  std::vector<Tensor> run(const std::map<std::string, Tensor>& inputs) const;
  Context create_context() const;

  /// Replaces the file only once the new one is complete.
  void save(const std::filesystem::path& path) const;
  std::vector<std::byte> serialize() const;

  class State;
  explicit Engine(std::shared_ptr<State> state) : state_(std::move(state)) {}

 private:
  std::shared_ptr<State> state_;
};

/// Compiles an ONNX model.
Engine build(const std::filesystem::path& model, const BuildOptions& options = {});
Engine build(std::span<const std::byte> model, const BuildOptions& options = {});

/// Loads what `Engine::save` wrote, on any device.
Engine load(const std::filesystem::path& engine, const LoadOptions& options = {});
Engine load(std::span<const std::byte> engine, const LoadOptions& options = {});

}  // namespace camshaft
