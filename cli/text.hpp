#pragma once

#include <cstdio>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace backplane::cli {

/// Text from a file, made safe for a terminal: control characters, direction overrides and bytes
/// that are not UTF-8 are written as \xNN.
std::string printable(std::string_view text);

/// The same, keeping line breaks.
std::string printable_lines(std::string_view text);

/// Whether the stream is a terminal whose user has not turned colour off.
bool wants_colour(std::FILE* stream);

/// Tells the user of something that is no failure, on standard error.
void note(std::string_view text);

/// Prints a command's JSON result on standard output.
void print_json(const nlohmann::ordered_json& result);

}  // namespace backplane::cli
