#include "text.h"

#include <cxxabi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

namespace kp::emulator {
namespace {

// The demangler gives up on the longest names, such as CUTLASS's. They start with each scope's length and name.
std::string innermost_scope(const char* mangled) {
  std::string name = mangled;
  const char* next = mangled + strspn(mangled, "_ZNL");
  char* start;
  while (size_t length = strtoul(next, &start, 10)) {
    name.assign(start, strnlen(start, length));
    next = start + name.size();
  }
  return name;
}

std::string demangled(const std::string& name) {
  // The demangler would take a C name such as "f" for a type.
  if (!starts_with(name, "_Z")) return name;
  char* text = abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr);
  std::string result = text ? text : innermost_scope(name.c_str());
  free(text);
  return result;
}

std::string without_brackets(const std::string& text) {
  std::string outside;
  int depth = 0;
  for (char letter : text) {
    if (letter == '<' || letter == '(') ++depth;
    if (depth == 0) outside += letter;
    if (letter == '>' || letter == ')') --depth;
  }
  return outside;
}

}  // namespace

std::string format_list(const char* pattern, va_list arguments) {
  char* text = nullptr;
  if (vasprintf(&text, pattern, arguments) < 0) return pattern;
  std::string result = text;
  free(text);
  return result;
}

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string result = format_list(pattern, arguments);
  va_end(arguments);
  return result;
}

std::string end_line(const std::string& who, const std::string& location) {
  return location.empty() ? "" : format("\n  %s%s", who.c_str(), location.c_str());
}

std::string source_name(std::string_view mangled) {
  std::string name = without_brackets(demangled(std::string(mangled)));
  size_t separator = name.find_last_of(": ");
  return separator == std::string::npos ? name : name.substr(separator + 1);
}

}  // namespace kp::emulator
