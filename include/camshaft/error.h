// How Camshaft reports failures and progress. The library itself prints nothing.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace camshaft {

enum class ErrorKind : uint8_t {
  invalid,      ///< A model, file, option or input is wrong.
  unsupported,  ///< The request is valid, but Camshaft cannot do it.
  device,       ///< A device is missing, has failed, or is out of memory.
  internal,     ///< A bug in Camshaft.
};

/// Every failure. Its message says what was needed and what was found, in the model's own names.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

enum class LogLevel : uint8_t { debug, info, warning };

/// Sends the whole process's log to `callback`, from any thread. An empty callback, the default, discards it.
void set_log_callback(std::function<void(LogLevel, std::string_view)> callback);

}  // namespace camshaft
