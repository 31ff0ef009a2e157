// The pieces of a message.
#pragma once

#include <stdarg.h>

#include <string>
#include <string_view>

#define KP_PRINTF(position) __attribute__((format(printf, position, position + 1)))

namespace kp::emulator {

std::string format(const char* pattern, ...) KP_PRINTF(1);
std::string format_list(const char* pattern, va_list arguments);

// What the source calls a function or a variable: no namespaces, template arguments or parameters.
std::string source_name(std::string_view mangled);

// One end of a race, on a line of its own. Empty if its `location` is, as without -lineinfo.
std::string end_line(const std::string& who, const std::string& location);

inline bool starts_with(std::string_view text, std::string_view start) { return text.substr(0, start.size()) == start; }

}  // namespace kp::emulator
