// How the library and the tuner call a candidate. pipeline/device/harness.py mirrors these structs.
#ifndef KP_ABI_H  // kp_c10.h has a copy of its own beside it
#define KP_ABI_H

#include <stdint.h>

namespace kp {

constexpr int max_rank = 8;

// One argument of any type.
struct Value {
  void* data;  // a tensor's, a str, a list's items (Values, for tensors), or where a result that is a number goes
  const int64_t* sizes;  // a tensor's shape
  const int64_t* strides;
  int64_t count;    // of sizes, or of items
  int64_t integer;  // an int, a bool or a ScalarType
  double real;
  bool present;  // false for an optional argument that is absent
};

struct Status {
  static constexpr int refused = -1;  // by KP_CHECK
  static constexpr int thrown = -2;   // any other exception

  int code;            // 0 for success, one of the above, or a cudaError_t
  char message[2044];  // so that the struct fills 2 KiB

  void set(int new_code, const char* text) {
    code = new_code;
    __builtin_snprintf(message, sizeof message, "%s", text);
  }
};

using Entry = void(const Value* arguments, void* stream, Status* status);

}  // namespace kp

#endif
