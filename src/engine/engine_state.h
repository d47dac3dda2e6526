// What the copies of an `Engine`, and its contexts, share.
#pragma once

#include "engine/compiled_model.h"

namespace camshaft {

class Runner;

class Engine::State {
 public:
  /// `notes` are for the summary, and go to the log as well.
  State(std::shared_ptr<CompiledModel> compiled, std::vector<std::string> notes);
  ~State();

  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  const std::vector<TensorInfo>& outputs() const { return outputs_; }
  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  const std::vector<std::string>& notes() const { return notes_; }
  std::shared_ptr<CompiledModel> compiled() const { return compiled_; }

  /// A runner for `Engine::run`, with no inputs set.
  std::unique_ptr<Runner> borrow_runner();
  void return_runner(std::unique_ptr<Runner> runner);

 private:
  std::vector<TensorInfo> inputs_, outputs_;
  std::map<std::string, std::string> metadata_;
  std::vector<std::string> notes_;
  std::shared_ptr<CompiledModel> compiled_;

  std::mutex mutex_;
  std::vector<std::unique_ptr<Runner>> idle_runners_;
  uint64_t runners_made_ = 0;
};

}  // namespace camshaft
