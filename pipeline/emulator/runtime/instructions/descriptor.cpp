#include "descriptor.h"

namespace kp::emulator {

Descriptor::Descriptor(uint64_t bits, bool is_transposed) : is_transposed_(is_transposed) {
  constexpr BitField start_chunk = {0, 14};
  constexpr BitField leading_chunks = {16, 14};
  constexpr BitField stride_chunks = {32, 14};
  constexpr BitField base_offset = {49, 3};
  constexpr BitField has_absolute_leading = {52};
  constexpr BitField has_wide_atoms = {61};
  constexpr BitField swizzle = {62, 2};
  constexpr Swizzle swizzles[] = {{}, {128}, {64}, {32}};
  if (base_offset.in(bits)) fault(Error::unsupported, "a matrix descriptor with a base offset");
  start_ = start_chunk.in(bits) * chunk_bytes;
  swizzle_ = has_wide_atoms.in(bits) ? Swizzle{128, 32} : swizzles[swizzle.in(bits)];
  across_lines_ = stride_chunks.in(bits) * chunk_bytes;
  along_lines_ = leading_chunks.in(bits) * chunk_bytes;
  is_continued_ = has_absolute_leading.in(bits);
  // Only unswizzled lines along m or n have the two the other way round.
  if (is_transposed && swizzle_.width == chunk_bytes) std::swap(across_lines_, along_lines_);
}

uint32_t Descriptor::offset_of(int line, uint32_t byte) const {
  uint32_t width = swizzle_.width;
  int lines_per_atom = swizzle_.atom > chunk_bytes ? tile_rows / 2 : tile_rows;
  uint32_t of_line = line / lines_per_atom * across_lines_ + line % lines_per_atom * width;
  uint32_t room = width - (start_ & (width - 1));
  if (is_continued_ && byte >= room) return swizzle_(along_lines_ + of_line + byte - room);
  return swizzle_(start_ + of_line + (byte >> __builtin_ctz(width)) * along_lines_ + (byte & (width - 1)));
}

}  // namespace kp::emulator
