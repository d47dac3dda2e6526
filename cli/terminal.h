// What the command prints, and how it fails.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace camshaft::cli {

[[noreturn]] void invalid(const std::string& message);

std::string quote(std::string_view text);
std::string join(const std::vector<std::string>& items, std::string_view separator = ", ");
std::string lower_case(std::string text);
/// The number with `decimals` digits after the point.
std::string fixed(double number, int decimals);
/// Such as "1.5 MiB".
std::string size_text(uintmax_t bytes);

/// Prints a line to standard output. Control characters, which a model's names may hold, come out escaped.
void print(std::string_view line);
/// Prints lines that each end in a line break.
void print_text(std::string_view text, std::string_view indent = "");
/// Prints the rows in aligned columns, of which the last may be long.
void print_table(const std::vector<std::vector<std::string>>& rows);
/// Prints "  label    text", with the texts of successive lines aligned.
void print_field(std::string_view label, std::string_view text);
/// Prints "camshaft: kind: message" to standard error.
void print_message(std::string_view kind, std::string_view message);
/// Prints a line to standard error as it is.
void print_to_log(std::string_view line);

/// Draws a progress bar on standard error, if that is a terminal. Whatever is printed next replaces it.
void show_progress(std::string_view stage, double done);

}  // namespace camshaft::cli
