// The functions that the driver gives to device code: printf, assert, malloc and free.
#pragma once

#include "../ptx/program.h"

namespace kp::emulator {

Action library_call(std::string_view name, const Slots& arguments, const Slots& results);

}  // namespace kp::emulator
