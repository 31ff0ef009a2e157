#include "tensor_map.h"

#include <algorithm>

namespace kp::emulator {

void add_box(const TensorMap& map, const int32_t* corner, uint32_t shared_address, std::vector<BoxChunk>& chunks) {
  auto bytes_of = [&](int64_t elements) { return elements * map.type->bits / 8; };
  int64_t step = map.bytes_per_chunk();
  size_t rows = 1;
  for (int axis = 1; axis < map.rank; ++axis) rows *= map.box[axis];

  for (size_t row = 0; row < rows; ++row) {
    uint64_t row_address = map.address;
    bool is_inside = true;
    size_t rest = row;
    for (int axis = 1; axis < map.rank; ++axis) {
      int64_t index = corner[axis] + int64_t(rest % map.box[axis]);
      rest /= map.box[axis];
      is_inside &= index >= 0 && uint64_t(index) < map.sizes[axis];
      row_address += index * map.strides[axis];
    }
    for (int64_t start = bytes_of(corner[0]); start < bytes_of(int64_t(corner[0]) + map.box[0]); start += step) {
      int64_t bytes = is_inside && start >= 0 ? std::clamp<int64_t>(bytes_of(map.sizes[0]) - start, 0, step) : 0;
      chunks.push_back(
          {map.swizzle(shared_address + chunks.size() * chunk_bytes), row_address + start, uint32_t(bytes)});
    }
  }
}

}  // namespace kp::emulator
