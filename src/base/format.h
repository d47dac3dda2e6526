// Text formatting. Only fmt's small core header is included here, which keeps every other file quick to compile.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace camshaft {

/// As `fmt::format`, but also takes paths, ranges (as "[a, b]") and whatever has a `to_string`.
/// It is an object, so that a call cannot also find `std::format` through its arguments.
inline constexpr struct Formatter {
  template <class... Args>
  std::string operator()(std::string_view pattern, const Args&... args) const;
} format;

/// The items, formatted, with `separator` between them.
template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += camshaft::format("{}", item);
    first = false;
  }
  return text;
}

namespace detail {

std::string vformat(std::string_view pattern, fmt::format_args args);

template <class T>
auto printable(const T& value) {
  if constexpr (std::is_arithmetic_v<T>)
    return value;
  else if constexpr (std::is_convertible_v<T, std::string_view>)
    return std::string_view(value);
  else if constexpr (requires { value.native(); })
    return value.string();
  else if constexpr (requires { value.begin(); })
    return "[" + join(value) + "]";
  else
    return std::string(to_string(value));
}

template <class... Args>
std::string format_printable(std::string_view pattern, const Args&... args) {
  return detail::vformat(pattern, fmt::make_format_args(args...));
}

}  // namespace detail

template <class... Args>
std::string Formatter::operator()(std::string_view pattern, const Args&... args) const {
  return detail::format_printable(pattern, detail::printable(args)...);
}

}  // namespace camshaft
