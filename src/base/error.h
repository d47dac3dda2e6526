// Throwing and logging with formatted messages.
#pragma once

#include "base/format.h"
#include "camshaft/error.h"

namespace camshaft {

[[noreturn]] void fail(ErrorKind kind, const std::string& message);

template <class... Args>
[[noreturn]] void invalid(std::string_view pattern, const Args&... args) {
  fail(ErrorKind::invalid, camshaft::format(pattern, args...));
}

template <class... Args>
[[noreturn]] void unsupported(std::string_view pattern, const Args&... args) {
  fail(ErrorKind::unsupported, camshaft::format(pattern, args...));
}

template <class... Args>
[[noreturn]] void device_error(std::string_view pattern, const Args&... args) {
  fail(ErrorKind::device, camshaft::format(pattern, args...));
}

template <class... Args>
[[noreturn]] void internal_error(std::string_view pattern, const Args&... args) {
  fail(ErrorKind::internal, "internal error: " + camshaft::format(pattern, args...));
}

/// Reports invalid input unless `condition` holds.
template <class... Args>
void require(bool condition, std::string_view pattern, const Args&... args) {
  if (!condition) invalid(pattern, args...);
}

void log_message(LogLevel level, std::string_view message);

template <class... Args>
void log(LogLevel level, std::string_view pattern, const Args&... args) {
  log_message(level, camshaft::format(pattern, args...));
}

}  // namespace camshaft
