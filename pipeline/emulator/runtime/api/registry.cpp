#include "registry.h"

#include <dlfcn.h>
#include <fatbinary_section.h>
#include <link.h>
#include <string.h>

#include <algorithm>

#include "../machine/regions.h"
#include "errors.h"

using namespace kp::emulator;

namespace {

// The PTX that a library has for one of its fatbins.
struct Attachment {
  std::string_view fatbin;
  std::string_view ptx;
  std::string_view registers;  // pairs of a kernel's name and its count
};

struct Binary {
  const __fatBinC_Wrapper_t* wrapper;
  std::vector<Module*> modules = {};  // several, for relocatable code
  // Host code finds a __managed__ variable through a pointer that we set.
  std::map<void**, const char*> managed = {};
};

struct Registered {
  Binary* binary;
  const char* name;
};

// By the host's address. Libraries register themselves before our own globals may be ready.
std::map<const void*, Registered>& registry() {
  static auto* names = new std::map<const void*, Registered>;
  return *names;
}

std::vector<Module*> loaded_modules;

// What the device that is not current has.
struct Attributes {
  size_t dynamic_shared_limit = 0;
  bool allows_large_clusters = false;
};
std::map<const Function*, Attributes> other_attributes;
std::map<const Variable*, Region*> other_values;

const void* library_of(const void* inside) {
  Dl_info library;
  return dladdr(inside, &library) ? library.dli_fbase : nullptr;
}

// A note has the three parts of each attachment, and each part follows its size.
void read_note(const char* data, const char* end, std::vector<Attachment>& found) {
  auto next_part = [&] {
    uint64_t size;
    memcpy(&size, data, sizeof size);
    data += sizeof size + size;
    return std::string_view(data - size, size);
  };
  while (data < end) found.push_back({next_part(), next_part(), next_part()});
}

std::vector<Attachment> attachments_beside(const void* fatbin) {
  constexpr size_t note_alignment = 4;
  std::vector<Attachment> found;
  Dl_info library;
  if (!dladdr(fatbin, &library)) return found;
  const char* base = static_cast<const char*>(library.dli_fbase);
  auto header = reinterpret_cast<const ElfW(Ehdr)*>(base);
  auto segments = reinterpret_cast<const ElfW(Phdr)*>(base + header->e_phoff);
  for (const ElfW(Phdr)* segment = segments; segment < segments + header->e_phnum; ++segment) {
    if (segment->p_type != PT_NOTE || segment->p_align != note_alignment) continue;
    const char* next = base + segment->p_vaddr;
    for (const char* end = next + segment->p_memsz; next < end;) {
      auto note = reinterpret_cast<const ElfW(Nhdr)*>(next);
      const char* name = next + sizeof *note;
      const char* data = name + round_up(note->n_namesz, note_alignment);
      if (strcmp(name, "KP") == 0) read_note(data, data + note->n_descsz, found);
      next = data + round_up(note->n_descsz, note_alignment);
    }
  }
  return found;
}

// A fatbin's header has its size, so it differs from any other before the shorter one ends.
bool is_same_fatbin(const void* fatbin, std::string_view copy) {
  constexpr size_t header_bytes = 16;
  return memcmp(fatbin, copy.data(), header_bytes) == 0 && memcmp(fatbin, copy.data(), copy.size()) == 0;
}

void load_module(Binary& binary, const void* fatbin) {
  for (const Attachment& attachment : attachments_beside(fatbin)) {
    if (!is_same_fatbin(fatbin, attachment.fatbin)) continue;
    Module* module = binary.modules.emplace_back(new Module(attachment.ptx));
    module->thread_memory = &thread_memory_beside(fatbin);
    if (options.tuning) loaded_modules.push_back(module);
    for (Tokens tokens(attachment.registers); !tokens.peek().empty();) {
      auto kernel = module->functions.find(tokens.next());
      int count = tokens.integer();
      if (kernel != module->functions.end()) kernel->second.registers = count;
    }
    return;
  }
}

std::vector<Module*>& modules_of(Binary& binary) {
  if (!binary.modules.empty()) return binary.modules;
  if (binary.wrapper->version == FATBINC_LINK_VERSION) {
    for (auto part = static_cast<const void* const*>(binary.wrapper->filename_or_fatbins); *part; ++part) {
      load_module(binary, *part);
    }
  } else {
    load_module(binary, binary.wrapper->data);
  }
  for (Module* module : binary.modules) module->linked = binary.modules;
  return binary.modules;
}

template <class Item>
Item& find_in(Binary& binary, Item* (Module::*find)(std::string_view), const char* name) {
  for (Module* module : modules_of(binary)) {
    if (Item* item = (module->*find)(name)) return *item;
  }
  fault(Error::unsupported, "'%s', of which it has no PTX for this architecture", source_name(name).c_str());
}

Binary& binary_of(void** handle) { return *reinterpret_cast<Binary*>(handle); }

void register_name(void** handle, const void* host, const char* name) {
  DeviceLock lock = lock_device();
  registry()[host] = {&binary_of(handle), name};
}

}  // namespace

Function* kp::emulator::find_kernel(const void* host_function) {
  auto found = registry().find(host_function);
  if (found == registry().end()) return nullptr;
  return &find_in(*found->second.binary, &Module::find_function, found->second.name);
}

Region* kp::emulator::find_symbol(const void* host_variable) {
  auto found = registry().find(host_variable);
  if (found == registry().end()) return nullptr;
  Variable& variable = find_in(*found->second.binary, &Module::find_variable, found->second.name);
  address_of(variable);
  return variable.region;
}

std::vector<Function*> kp::emulator::kernels_beside(const void* address) {
  std::vector<Function*> found;
  for (auto& [host, registered] : registry()) {
    if (library_of(host) != library_of(address)) continue;
    for (Module* module : modules_of(*registered.binary)) {
      auto kernel = module->functions.find(registered.name);
      if (kernel != module->functions.end()) found.push_back(&kernel->second);
    }
  }
  return found;
}

ThreadMemory& kp::emulator::thread_memory_beside(const void* address) {
  static auto* by_library = new std::map<const void*, ThreadMemory>;
  return (*by_library)[library_of(address)];
}

void kp::emulator::swap_devices() {
  for (Module* module : loaded_modules) {
    for (auto& [name, kernel] : module->functions) {
      Attributes& other = other_attributes[&kernel];
      std::swap(kernel.dynamic_shared_limit, other.dynamic_shared_limit);
      std::swap(kernel.allows_large_clusters, other.allows_large_clusters);
    }
    for (auto& [name, variable] : module->variables) {
      bool is_managed = variable.region && registry().count(variable.region->data);
      if (!variable.region || is_managed) continue;
      Region*& other = other_values[&variable];
      if (!other) {
        Variable untouched = variable;
        untouched.region = nullptr;
        address_of(untouched);
        other = untouched.region;
      }
      std::swap_ranges(other->data, other->data + other->size, variable.region->data);
    }
  }
}

extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) {
  return reinterpret_cast<void**>(new Binary{static_cast<__fatBinC_Wrapper_t*>(wrapper)});
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}

void __cudaRegisterFunction(void** handle, const char* host, char*, const char* name, int, uint3*, uint3*, dim3*, dim3*,
                            int*) {
  register_name(handle, host, name);
}

void __cudaRegisterVar(void** handle, char* host, char*, const char* name, int, size_t, int, int) {
  register_name(handle, host, name);
}

void __cudaRegisterManagedVar(void** handle, void** pointer, char*, const char* name, int, size_t, int, int) {
  binary_of(handle).managed[pointer] = name;
}

char __cudaInitModule(void** handle) {
  DeviceLock lock = lock_device();
  Binary& binary = binary_of(handle);
  try {
    for (auto [pointer, name] : binary.managed) {
      *pointer = reinterpret_cast<void*>(address_of(find_in(binary, &Module::find_variable, name)));
      register_name(handle, *pointer, name);
    }
  } catch (const Fault& fault) {
    raise(fault);
  }
  return true;
}

}  // extern "C"
