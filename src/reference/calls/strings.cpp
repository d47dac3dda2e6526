// Host functions on strings, which are UTF-8.
#include <algorithm>
#include <clocale>
#include <cwctype>

#include "reference/calls.h"
#include "reference/calls/pattern.h"
#include "reference/kernels.h"

namespace camshaft::reference {
namespace {

std::u32string decode(std::string_view text) {
  std::u32string characters;
  for (size_t i = 0; i < text.size();) {
    const auto lead = static_cast<uint8_t>(text[i++]);
    const int length = std::countl_one(lead);
    char32_t character = lead & (0x7f >> length);
    bool valid = length != 1 && length <= 4;
    for (int k = 1; valid && k < length; ++k, ++i) {
      valid = i < text.size() && (text[i] & 0xc0) == 0x80;
      if (valid) character = character << 6 | (text[i] & 0x3f);
    }
    require(valid, "a string is not valid UTF-8");
    characters += character;
  }
  return characters;
}

std::string encode(std::u32string_view characters) {
  std::string text;
  for (const char32_t c : characters) {
    const int more = c < 0x80 ? 0 : (c < 0x800 ? 1 : (c < 0x10000 ? 2 : 3));
    text += static_cast<char>(more == 0 ? c : 0xff80 >> more | c >> 6 * more);
    for (int k = more - 1; k >= 0; --k) text += static_cast<char>(0x80 | (c >> 6 * k & 0x3f));
  }
  return text;
}

/// (a, b) -> each string of a followed by that of b. The inputs broadcast.
Tensors join_strings(const Tensors& inputs) {
  const Shape shape = common_shape(argument(inputs, 0).shape(), argument(inputs, 1).shape());
  Tensor result = broadcast(inputs[0], shape).clone();
  const Tensor ends = broadcast(inputs[1], shape);
  for (int64_t i = 0; i < result.count(); ++i) result.values<std::string>()[i] += ends.values<std::string>()[i];
  return {result};
}

/// (x, upper rather than lower) -> x in that case, by Unicode's mapping of single characters
Tensors change_case(const Tensors& inputs) {
  static auto* const unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (unicode == nullptr) unsupported("changing case needs the locale C.UTF-8, which is not installed");
  Tensor result = argument(inputs, 0).clone();
  const bool upper = integer_argument(inputs, 1) != 0;
  for (std::string& text : result.values<std::string>()) {
    std::u32string characters = decode(text);
    for (char32_t& c : characters) c = upper ? towupper_l(c, unicode) : towlower_l(c, unicode);
    text = encode(characters);
  }
  return {result};
}

/// With no delimiter, runs of white space separate the pieces, and none is empty. A negative limit is none.
std::vector<std::string_view> split(std::string_view text, std::string_view delimiter, int64_t max_splits) {
  constexpr std::string_view space = " \t\n\v\f\r";
  std::vector<std::string_view> pieces;
  if (delimiter.empty()) text = text.substr(0, text.find_last_not_of(space) + 1);
  if (text.empty()) return pieces;
  while (true) {
    if (delimiter.empty()) text.remove_prefix(text.find_first_not_of(space));
    const size_t end = delimiter.empty() ? text.find_first_of(space) : text.find(delimiter);
    if (end == std::string_view::npos || std::ssize(pieces) == max_splits) break;
    pieces.push_back(text.substr(0, end));
    text.remove_prefix(end + delimiter.size());
  }
  pieces.push_back(text);
  return pieces;
}

/// (x, delimiter, the most splits) -> (pieces[..., most], padded with empty strings; how many each has)
Tensors split_strings(const Tensors& inputs) {
  const Tensor& x = argument(inputs, 0);
  std::vector<std::vector<std::string_view>> rows;
  Ints counts;
  for (const std::string& text : x.values<std::string>()) {
    rows.push_back(split(text, string_argument(inputs, 1), integer_argument(inputs, 2)));
    counts.push_back(std::ssize(rows.back()));
  }
  Shape shape = x.shape();
  shape.push_back(counts.empty() ? 0 : std::ranges::max(counts));
  Tensor pieces(DType::string, shape);
  for (size_t i = 0; i < rows.size(); ++i)
    std::copy(rows[i].begin(), rows[i].end(), pieces.values<std::string>().data() + i * shape.back());
  return {pieces, Tensor::of(x.shape(), counts)};
}

/// (x, pattern) -> whether the pattern matches the whole of each string
Tensors match_strings(const Tensors& inputs) {
  const Tensor& x = argument(inputs, 0);
  const Pattern pattern(decode(string_argument(inputs, 1)));
  Tensor result(DType::boolean, x.shape());
  for (int64_t i = 0; i < x.count(); ++i)
    result.values<bool>()[i] = pattern.matches_all_of(decode(x.values<std::string>()[i]));
  return {result};
}

constexpr HostFunction functions[] = {
    {"change_case", change_case},
    {"join_strings", join_strings},
    {"match_strings", match_strings},
    {"split_strings", split_strings},
};

}  // namespace

std::span<const HostFunction> string_functions() { return functions; }

}  // namespace camshaft::reference
