#include "findings.h"

namespace kp::emulator {

Options options;
Findings findings;

void fault(Error error, const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string cause = format_list(pattern, arguments);
  va_end(arguments);
  throw Fault{error, cause};
}

void Findings::add(Hazard hazard, const std::string& message) {
  static const char* const names[] = {"shuffle-as-barrier", "variable-race",     "lucky-alignment", "array-overrun",
                                      "skipped-barrier",    "early-exit",        "unseen-phase",    "missing-fence",
                                      "early-access",       "undefined-behavior"};
  if (has(hazard)) return;
  kinds |= 1u << int(hazard);
  hazards.push_back(format("%s: %s", names[int(hazard)], message.c_str()));
}

}  // namespace kp::emulator
