#include "library.h"

#include <stdio.h>
#include <string.h>

#include "../machine/access.h"
#include "families.h"

namespace kp::emulator::library {
namespace {

// One lane's call.
struct Call {
  template <class Value = uint64_t>
  Value argument(size_t index) const {
    Value value;
    memcpy(&value, read_slot(warp, lane, arguments.at(index), sizeof value).data(), sizeof value);
    return value;
  }

  template <class Value>
  void give(Value value) const {
    if (!results.empty()) write_slot(warp, lane, results[0], {reinterpret_cast<char*>(&value), sizeof value});
  }

  template <class Value>
  Value load(uint64_t address) const {
    Value value;
    memcpy(&value, Access(warp, Space::generic).locate(lane, address, sizeof value, Effect::read).data, sizeof value);
    return value;
  }

  std::string string_at(uint64_t address) const {
    if (!address) return "(null)";
    std::string text;
    while (char letter = load<char>(address++)) text += letter;
    return text;
  }

  Warp& warp;
  int lane;
  const Slots& arguments;
  const Slots& results;
};

// printf's arguments lie in a buffer, each aligned to its size.
struct Arguments {
  template <class Value>
  Value next() {
    address = round_up(address, sizeof(Value)) + sizeof(Value);
    ++count;
    return call.load<Value>(address - sizeof(Value));
  }

  const Call& call;
  uint64_t address;
  int count = 0;
};

std::string converted(std::string specifier, Arguments& arguments) {
  for (size_t star; (star = specifier.find('*')) != std::string::npos;) {
    specifier.replace(star, 1, format("%d", arguments.next<int>()));
  }
  const char* pattern = specifier.c_str();
  char kind = specifier.back();
  if (kind == '%') return "%";
  if (kind == 's') return format(pattern, arguments.call.string_at(arguments.next<uint64_t>()).c_str());
  if (strchr("aAeEfFgG", kind)) return format(pattern, arguments.next<double>());
  bool is_wide = kind == 'p' || specifier.find_first_of("lzjt") != std::string::npos;
  return is_wide ? format(pattern, arguments.next<uint64_t>()) : format(pattern, arguments.next<uint32_t>());
}

void print(const Call& call) {
  constexpr const char* flags_and_sizes = "-+ #.*0123456789hlzjt";
  constexpr const char* kinds = "%cdiouxXpsaAeEfFgG";
  std::string pattern = call.string_at(call.argument(0));
  Arguments arguments = {call, call.argument(1)};
  std::string text;
  for (size_t index = 0; index < pattern.size(); ++index) {
    size_t last = pattern[index] == '%' ? pattern.find_first_not_of(flags_and_sizes, index + 1) : std::string::npos;
    if (last == std::string::npos || !strchr(kinds, pattern[last])) {
      text += pattern[index];
      continue;
    }
    text += converted(pattern.substr(index, last + 1 - index), arguments);
    index = last;
  }
  fwrite(text.data(), 1, text.size(), stdout);
  fflush(stdout);
  call.give(arguments.count);
}

void fail_assertion(const Call& call) {
  fault(Error::assertion, "the assertion '%s' failed in %s at %s:%u", call.string_at(call.argument(0)).c_str(),
        call.warp.thread(call.lane).c_str(), call.string_at(call.argument(1)).c_str(), call.argument<uint32_t>(2));
}

constexpr const char* heap_name = "memory from malloc";

void allocate_memory(const Call& call) {
  ThreadMemory& memory = *call.warp.program.kernel->module->thread_memory;
  size_t bytes = call.argument(0);
  bool fits = bytes <= memory.heap_bytes && memory.used_heap_bytes <= memory.heap_bytes - bytes;
  Region* region = fits ? allocate(bytes, heap_name) : nullptr;
  if (region) memory.used_heap_bytes += bytes;
  call.give<uint64_t>(region ? region->start : 0);
}

void free_memory(const Call& call) {
  uint64_t address = call.argument(0);
  if (!address) return;
  Region* region = find_region(address, 0);
  if (!region || region->start != address || region->name != heap_name) {
    fault(Error::illegal_address, "%s frees what malloc did not give%s", call.warp.thread(call.lane).c_str(),
          call.warp.location(call.lane).c_str());
  }
  call.warp.program.kernel->module->thread_memory->used_heap_bytes -= region->size;
  release(region);
}

struct Builtin {
  std::string_view name;
  void (*run)(const Call&);
};

const Builtin builtins[] = {
    {"vprintf", print}, {"__assertfail", fail_assertion}, {"malloc", allocate_memory}, {"free", free_memory}};

}  // namespace
}  // namespace kp::emulator::library

kp::emulator::Action kp::emulator::library_call(std::string_view name, const Slots& arguments, const Slots& results) {
  const library::Builtin* builtin = find_named(library::builtins, name);
  if (!builtin) fault(Error::unsupported, "a kernel's call of '%s'", source_name(name).c_str());
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) builtin->run({warp, lane, arguments, results});
  };
}
