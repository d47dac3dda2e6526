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
  /// Refitting replaces it.
  std::shared_ptr<CompiledModel> compiled() const;
  void refit(const WeightSource& weights);

  /// A runner for `Engine::run`, with no inputs set.
  std::unique_ptr<Runner> borrow_runner();
  void return_runner(std::unique_ptr<Runner> runner);

 private:
  std::vector<TensorInfo> inputs_, outputs_;
  std::map<std::string, std::string> metadata_;
  std::vector<std::string> notes_;

  std::mutex refit_mutex_;
  mutable std::mutex mutex_;  // for what follows
  std::shared_ptr<CompiledModel> compiled_;
  std::vector<std::unique_ptr<Runner>> idle_runners_;
  uint64_t runners_made_ = 0;
};

/// The handles share the weights.
std::vector<WeightInfo> weight_infos(const std::vector<StoredWeight>& weights);

}  // namespace camshaft
