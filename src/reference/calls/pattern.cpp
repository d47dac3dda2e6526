#include "reference/calls/pattern.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace camshaft::reference {
namespace {

using Ranges = Pattern::Ranges;
using Instruction = Pattern::Instruction;
using Program = std::vector<Instruction>;

constexpr char32_t last_character = 0x10ffff;
constexpr int unbounded = -1, max_repeats = 1000, max_depth = 200, max_instructions = 100'000;

Ranges complement(Ranges ranges) {
  std::sort(ranges.begin(), ranges.end());
  Ranges rest;
  char32_t next = 0;
  for (const auto& [first, last] : ranges) {
    if (first > next) rest.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  rest.emplace_back(next, last_character);
  return rest;
}

Ranges only(char32_t character) { return {{character, character}}; }
Ranges word_characters() { return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}; }
bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }
int length_of(const Program& program) { return static_cast<int>(program.size()); }

bool contains(const Ranges& ranges, char32_t c) {
  return std::ranges::any_of(ranges, [&](auto range) { return c >= range.first && c <= range.second; });
}

/// Whether a thread goes on from such an instruction to the next without consuming a character.
bool passes(Instruction::Code code, std::u32string_view text, size_t place) {
  const auto is_word = [&](size_t at) { return at < text.size() && contains(word_characters(), text[at]); };
  switch (code) {
    case Instruction::fork: return true;
    case Instruction::at_start: return place == 0;
    case Instruction::at_end: return place == text.size();
    case Instruction::at_boundary: return is_word(place - 1) != is_word(place);
    case Instruction::off_boundary: return is_word(place - 1) == is_word(place);
    default: return false;
  }
}

void append(Program& program, const Program& more) {
  if (length_of(program) + length_of(more) > max_instructions) unsupported("the pattern is too large");
  program.insert(program.end(), more.begin(), more.end());
}

Program repeated(const Program& item, int least, int most) {
  Program program;
  for (int i = 0; i < least; ++i) append(program, item);
  for (int i = least; i < most; ++i) {
    append(program, {{Instruction::fork, length_of(item) + 1}});
    append(program, item);
  }
  if (most == unbounded) {
    append(program, {{Instruction::fork, length_of(item) + 2}});
    append(program, item);
    append(program, {{Instruction::jump, -length_of(item) - 1}});
  }
  return program;
}

class Parser {
 public:
  Parser(std::u32string_view text, std::vector<Ranges>& ranges) : rest_(text), ranges_(ranges) {}

  Program parse() {
    Program program = alternatives(0);
    require(rest_.empty(), "the pattern has a ) that closes nothing");
    return program;
  }

 private:
  bool accept(std::u32string_view text) {
    const bool found = rest_.starts_with(text);
    if (found) rest_.remove_prefix(text.size());
    return found;
  }

  char32_t next() {
    require(!rest_.empty(), "the pattern ends too soon");
    const char32_t character = rest_[0];
    rest_.remove_prefix(1);
    return character;
  }

  Program alternatives(int depth) {
    if (depth > max_depth) unsupported("the pattern's groups nest too deeply");
    Program program = sequence(depth);
    while (accept(U"|")) {
      const Program other = sequence(depth);
      program.insert(program.begin(), {Instruction::fork, length_of(program) + 2});
      program.push_back({Instruction::jump, length_of(other) + 1});
      append(program, other);
    }
    return program;
  }

  Program sequence(int depth) {
    Program program;
    while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
      int least = 1, most = 1;
      require(!quantifier(least, most), "the pattern has a repetition with nothing to repeat");
      const Program item = atom(depth);
      // Laziness changes which match is found, but not whether there is one.
      if (quantifier(least, most)) accept(U"?");
      append(program, repeated(item, least, most));
    }
    return program;
  }

  bool number(int& value) {
    if (rest_.empty() || !is_digit(rest_[0])) return false;
    for (value = 0; !rest_.empty() && is_digit(rest_[0]);)
      value = std::min(value * 10 + static_cast<int>(next() - '0'), max_repeats + 1);
    return true;
  }

  bool quantifier(int& least, int& most) {
    const std::u32string_view before = rest_;
    if (accept(U"*") || accept(U"+") || accept(U"?")) {
      least = before[0] == '+' ? 1 : 0;
      most = before[0] == '?' ? 1 : unbounded;
      return true;
    }
    int low = 0, high = unbounded;
    const bool opens = accept(U"{") && number(low);
    if (opens && accept(U","))
      number(high);
    else
      high = low;
    if (!opens || !accept(U"}")) {
      rest_ = before;  // A brace that begins no count stands for itself.
      return false;
    }
    require(std::max(low, high) <= max_repeats && (high == unbounded || low <= high),
            "the pattern has a bad count of repetitions");
    least = low;
    most = high;
    return true;
  }

  Program atom(int depth) {
    if (accept(U"(")) return group(depth);
    if (accept(U"^") || accept(U"\\A")) return {{Instruction::at_start}};
    if (accept(U"$") || accept(U"\\z")) return {{Instruction::at_end}};
    if (accept(U"\\b")) return {{Instruction::at_boundary}};
    if (accept(U"\\B")) return {{Instruction::off_boundary}};
    ranges_.push_back(accept(U".") ? complement(only('\n')) : (accept(U"[") ? bracket() : character()));
    return {{Instruction::consume, 0, static_cast<int>(ranges_.size()) - 1}};
  }

  Program group(int depth) {
    if (accept(U"?P<")) {
      while (!accept(U">")) next();
    } else if (!accept(U"?:") && accept(U"?")) {
      unsupported("patterns with flags or look-around, which begin with (?, are not supported");
    }
    Program program = alternatives(depth + 1);
    require(accept(U")"), "the pattern has a ( that is never closed");
    return program;
  }

  Ranges bracket() {
    const bool negated = accept(U"^");
    Ranges ranges;
    do {
      if (accept(U"[:")) unsupported("named classes such as [:alpha:] are not supported in patterns");
      Ranges item = character();
      if (is_single(item) && !rest_.starts_with(U"-]") && accept(U"-")) {
        const Ranges end = character();
        require(is_single(end) && item[0].first <= end[0].first, "the pattern has a bad range of characters");
        item[0].second = end[0].first;
      }
      ranges.insert(ranges.end(), item.begin(), item.end());
    } while (!accept(U"]"));
    return negated ? complement(ranges) : ranges;
  }

  static bool is_single(const Ranges& ranges) { return ranges.size() == 1 && ranges[0].first == ranges[0].second; }

  /// A plain character or an escape.
  Ranges character() {
    if (!accept(U"\\")) return only(next());
    const char32_t c = next();
    Ranges digits = {{'0', '9'}}, spaces = {{'\t', '\n'}, {'\f', '\r'}, {' ', ' '}};
    switch (c) {
      case 'd': return digits;
      case 'D': return complement(digits);
      case 's': return spaces;
      case 'S': return complement(spaces);
      case 'w': return word_characters();
      case 'W': return complement(word_characters());
      case 'f': return only('\f');
      case 'n': return only('\n');
      case 'r': return only('\r');
      case 't': return only('\t');
      case 'v': return only('\v');
      default: break;
    }
    require(c < 128, "the pattern escapes a character that is not ASCII");
    if (is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'))
      unsupported("the escape \\{} is not supported in patterns", static_cast<char>(c));
    return only(c);
  }

  std::u32string_view rest_;
  std::vector<Ranges>& ranges_;
};

}  // namespace

Pattern::Pattern(std::u32string_view text) { program_ = Parser(text, ranges_).parse(); }

bool Pattern::matches_all_of(std::u32string_view text) const {
  // All threads advance through the text together, and each instruction is visited once at each place.
  std::vector<size_t> visited_at(program_.size() + 1, std::u32string_view::npos);
  std::vector<int> threads = {0};
  for (size_t place = 0; place <= text.size(); ++place) {
    std::vector<int> advanced;
    while (!threads.empty()) {
      const int at = threads.back();
      threads.pop_back();
      if (std::exchange(visited_at[at], place) == place || at == length_of(program_)) continue;
      const auto [code, distance, ranges] = program_[at];
      if (code == Instruction::fork || code == Instruction::jump) threads.push_back(at + distance);
      if (passes(code, text, place)) threads.push_back(at + 1);
      if (code == Instruction::consume && place < text.size() && contains(ranges_[ranges], text[place]))
        advanced.push_back(at + 1);
    }
    threads = std::move(advanced);
  }
  return visited_at.back() == text.size();
}

}  // namespace camshaft::reference
