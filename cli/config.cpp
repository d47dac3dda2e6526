// `camshaft config`.
#include "commands.h"
#include "terminal.h"

namespace camshaft::cli {
namespace {

/// Escapes as pkg-config does, for Make and for the shell's `eval`.
std::string shell_word(const std::filesystem::path& path) {
  std::string word;
  for (const char c : path.string()) {
    if (std::string_view(" \t\\'\"`$&|;<>()*?[]{}#!").find(c) != std::string_view::npos) word += '\\';
    word += c;
  }
  return word;
}

}  // namespace

void config_command(bool cxxflags, bool libs) {
  if (!cxxflags && !libs) invalid("config needs --cxxflags, --libs or both");
  // The program is in the bin/ of its installation, wherever that has been moved.
  const std::filesystem::path prefix = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
  const std::string headers = shell_word(prefix / "include"), library = shell_word(prefix / "lib");
  std::vector<std::string> flags;
  if (cxxflags) flags = {"-std=c++20", "-I" + headers};
  if (libs) flags.insert(flags.end(), {"-L" + library, "-Wl,-rpath," + library, "-lcamshaft"});
  print(join(flags, " "));
}

}  // namespace camshaft::cli
