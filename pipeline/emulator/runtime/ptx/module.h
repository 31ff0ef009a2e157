// The outline of one PTX file. A function's body is read only when a kernel that needs it is launched.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "../base/numbers.h"
#include "tokens.h"

namespace kp::emulator {

struct Module;
struct Program;
struct Region;

enum class Space { generic, global, constant, shared, local, parameter };

struct Variable {
  Space space = Space::generic;
  std::string_view name;
  Type type;
  int vector_length = 1;
  size_t alignment = 1;
  size_t bytes = 0;  // 0 for dynamic shared memory
  bool is_public = false;
  std::string_view initializer;
  Module* module = nullptr;
  Region* region = nullptr;  // see `address_of`
};

// Reads what follows the state space, up to the name and its sizes.
Variable read_variable(Tokens& tokens, Space space);
// The same with its initial value, up to the semicolon.
Variable read_global(Tokens& tokens, Module& module, Space space);
// Reads the next name and sizes of a declaration that has several.
Variable read_declarator(Tokens& tokens, Variable common);

struct Function {
  std::string_view name;
  Module* module = nullptr;
  bool is_kernel = false;
  bool is_public = false;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  std::string_view body;

  // The rest is for kernels.
  uint64_t most_threads = 0;  // from __launch_bounds__; 0 if it has none
  int fewest_blocks = 0;      // likewise
  int most_registers = 0;     // from __maxnreg__
  Triple required_block = {0, 0, 0};
  Triple cluster = {0, 0, 0};  // from __cluster_dims__
  int most_cluster_blocks = 0;
  int registers = 0;  // as ptxas counted them; 0 if it made no code
  // From cudaFuncSetAttribute.
  size_t dynamic_shared_limit = 0;
  bool allows_large_clusters = false;

  Program* program = nullptr;  // see `program_of`
};

// What cudaDeviceSetLimit sets, with CUDA's defaults.
struct ThreadMemory {
  size_t stack_bytes = 1024;
  size_t heap_bytes = 8 << 20;
  size_t used_heap_bytes = 0;
};

struct Module {
  explicit Module(std::string_view text);

  // These look in the modules that it is linked with, too. They give null for a name that none defines.
  Variable* find_variable(std::string_view name);
  Function* find_function(std::string_view name);

  int sm = 0;
  std::map<std::string_view, Variable> variables;
  std::map<const char*, Variable> statics;  // those within functions, by where their names stand
  std::map<std::string_view, Function> functions;
  std::map<uint64_t, std::string_view> files;  // by their numbers in .loc
  std::vector<Module*> linked;                 // includes itself
  ThreadMemory* thread_memory = nullptr;
};

// Of a __device__ or __constant__ variable, which is allocated and initialised on first use.
uint64_t address_of(Variable& variable);

}  // namespace kp::emulator
