#include "base/error.h"

#include <memory>
#include <mutex>

namespace camshaft {
namespace {

using LogCallback = std::function<void(LogLevel, std::string_view)>;

std::mutex log_mutex;
std::shared_ptr<const LogCallback> log_callback;

}  // namespace

void fail(ErrorKind kind, const std::string& message) { throw Error(kind, message); }

void set_log_callback(LogCallback callback) {
  auto replacement = callback ? std::make_shared<const LogCallback>(std::move(callback)) : nullptr;
  const std::lock_guard lock(log_mutex);
  log_callback.swap(replacement);
}

void log_message(LogLevel level, std::string_view message) {
  std::unique_lock lock(log_mutex);
  const auto callback = log_callback;
  lock.unlock();  // The callback may wait for a lock of its own, such as Python's.
  if (callback) (*callback)(level, message);
}

}  // namespace camshaft
