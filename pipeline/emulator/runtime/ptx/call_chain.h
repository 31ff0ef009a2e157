// The lines of source that led to an instruction, and how a message names them.
#pragma once

#include <stdint.h>

#include <string>
#include <string_view>
#include <vector>

namespace kp::emulator {

// A line of source, and the one that it was inlined into.
struct SourceLocation {
  std::string_view file;
  uint64_t line;
  const SourceLocation* caller;
};

// Whether a message leaves out the middle of a long chain, as a template library makes them.
enum class Folding { folded, whole };

class CallChain {
 public:
  // The innermost comes first. Null, as without -lineinfo, adds nothing.
  void add(const SourceLocation* location);
  // As in " at tiles.cuh:3, called from k.cu:7".
  std::string text(Folding folding = Folding::folded) const;

 private:
  std::vector<const SourceLocation*> lines_;
};

}  // namespace kp::emulator
