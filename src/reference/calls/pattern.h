// Regular expressions in the common part of RE2's syntax. Matching takes linear time and no recursion.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace camshaft::reference {

class Pattern {
 public:
  /// Throws for syntax that is wrong or that it lacks: Unicode and named classes, flags, numeric escapes.
  explicit Pattern(std::u32string_view text);
  bool matches_all_of(std::u32string_view text) const;

  /// Inclusive ranges of characters.
  using Ranges = std::vector<std::pair<char32_t, char32_t>>;

  struct Instruction {
    enum Code : uint8_t { consume, fork, jump, at_start, at_end, at_boundary, off_boundary };
    Code code;
    int distance = 0;  ///< To where a jump goes, or a fork as well as to the next instruction.
    int ranges = 0;    ///< Which characters to consume, as an index.
  };

 private:
  std::vector<Instruction> program_;
  std::vector<Ranges> ranges_;
};

}  // namespace camshaft::reference
