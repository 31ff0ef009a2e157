#include "call_chain.h"

#include <algorithm>

#include "../base/text.h"

namespace kp::emulator {
namespace {

constexpr int most_own_callers = 3;

bool is_in_project(const SourceLocation* location) { return !starts_with(location->file, "/"); }

// Elsewhere in the project are the libraries that it has copies of.
bool is_users_own(const SourceLocation* location) {
  return starts_with(location->file, "kernels/") && location->file.find("/../") == std::string_view::npos;
}

}  // namespace

void CallChain::add(const SourceLocation* location) {
  for (; location; location = location->caller) {
    if (location->line > 0) lines_.push_back(location);
  }
}

std::string CallChain::text(Folding folding) const {
  std::vector<const SourceLocation*> lines;
  std::copy_if(lines_.begin(), lines_.end(), std::back_inserter(lines), is_in_project);
  if (lines.empty()) lines = lines_;

  std::string text;
  bool has_gap = false;
  int own_left = std::count_if(lines.begin(), lines.end(), is_users_own);
  for (size_t index = 0; index < lines.size(); ++index) {
    const SourceLocation* line = lines[index];
    bool is_outer_own = is_users_own(line) && own_left-- <= most_own_callers;
    bool is_end = index == 0 || index + 1 == lines.size();
    if (folding == Folding::folded && !is_end && !is_outer_own) {
      has_gap = true;
      continue;
    }
    text += format("%s%s %s:%lu", has_gap ? ", ..." : "", index ? ", called from" : " at",
                   std::string(line->file).c_str(), line->line);
    has_gap = false;
  }
  return text;
}

}  // namespace kp::emulator
