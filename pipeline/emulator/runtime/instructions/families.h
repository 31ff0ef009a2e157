// Each family of instructions has a file, with one function that decodes its own.
#pragma once

#include "../ptx/statement.h"

namespace kp::emulator {

// Gives no action, and takes no modifier, if the statement is another family's.
using Family = Action(Statement& statement);

Family decode_move, decode_integer, decode_floating, decode_comparison, decode_load_or_store, decode_control,
    decode_conversion, decode_exchange, decode_synchronization, decode_atomic, decode_copy, decode_mbarrier,
    decode_matrix_move, decode_mma, decode_wmma, decode_wgmma, decode_tcgen05, decode_launch_control, decode_video;

inline constexpr Family* families[] = {decode_move,        decode_integer,       decode_floating,
                                       decode_comparison,  decode_load_or_store, decode_control,
                                       decode_conversion,  decode_exchange,      decode_synchronization,
                                       decode_atomic,      decode_copy,          decode_mbarrier,
                                       decode_matrix_move, decode_mma,           decode_wmma,
                                       decode_wgmma,       decode_tcgen05,       decode_launch_control,
                                       decode_video};

// The row of `table` that has this name, or null.
template <class Entry, size_t size>
const Entry* find_named(const Entry (&table)[size], std::string_view name) {
  for (const Entry& entry : table) {
    if (entry.name == name) return &entry;
  }
  return nullptr;
}

}  // namespace kp::emulator
