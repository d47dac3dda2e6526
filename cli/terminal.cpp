#include "terminal.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cstdio>

#include "camshaft/error.h"

namespace camshaft::cli {
namespace {

std::atomic<bool> progress_is_shown = false;

void write_line(std::FILE* stream, std::string_view line) {
  if (progress_is_shown.exchange(false)) std::fputs("\r\x1b[K", stderr);
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const unsigned char c : line) {
    if (c >= ' ' || c == '\n')
      text += static_cast<char>(c);
    else
      text += {'\\', 'x', digits[c >> 4], digits[c & 15]};
  }
  if (std::fprintf(stream, "%s\n", text.c_str()) >= 0 && std::fflush(stream) == 0) return;
  if (stream == stdout) invalid("cannot write to standard output");
}

}  // namespace

void invalid(const std::string& message) { throw Error(ErrorKind::invalid, message); }

std::string quote(std::string_view text) { return '"' + std::string(text) + '"'; }

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) text.append(i ? separator : "").append(items[i]);
  return text;
}

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

std::string fixed(double number, int decimals) {
  char text[64];
  std::snprintf(text, sizeof text, "%.*f", decimals, number);
  return text;
}

std::string size_text(uintmax_t bytes) {
  const double kibibytes = static_cast<double>(bytes) / 1024;
  return kibibytes < 1024 ? fixed(kibibytes, 1) + " KiB" : fixed(kibibytes / 1024, 1) + " MiB";
}

void print(std::string_view line) { write_line(stdout, line); }

void print_text(std::string_view text, std::string_view indent) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    print(std::string(indent).append(line));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
}

void print_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line.append("  ").append(row[i]).append(widths[i] - row[i].size(), ' ');
    print(line.erase(line.find_last_not_of(' ') + 1));
  }
}

void print_field(std::string_view label, std::string_view text) {
  constexpr size_t column = 14;
  std::string line = std::string("  ").append(label);
  line.resize(std::max(column, line.size() + 1), ' ');
  print(line.append(text));
}

void print_message(std::string_view kind, std::string_view message) {
  write_line(stderr, std::string("camshaft: ").append(kind).append(": ").append(message));
}

void print_to_log(std::string_view line) { write_line(stderr, line); }

void show_progress(std::string_view stage, double done) {
  if (!isatty(STDERR_FILENO)) return;
  constexpr int width = 24;
  done = std::clamp(done, 0.0, 1.0);
  const std::string bar(static_cast<size_t>(done * width), '#');
  // The stage is cut short, because a line that wrapped could not be drawn over.
  std::fprintf(stderr, "\r[%-*s] %3.0f%% %.44s\x1b[K", width, bar.c_str(), done * 100, std::string(stage).c_str());
  progress_is_shown = true;
}

}  // namespace camshaft::cli
