// tcgen05.mma, and the copies from shared to tensor memory that feed it.
#include <string.h>

#include "../machine/proxy.h"
#include "descriptor.h"
#include "sums.h"
#include "tcgen05.h"

namespace kp::emulator::tcgen05::products {
namespace {

constexpr const char* commit_cure = "That needs a tcgen05.commit, and a wait for its mbarrier";
constexpr AsyncKind product_kind = {"a tcgen05.mma", "the product", commit_cure};
constexpr AsyncKind copy_kind = {"a tcgen05.cp", "the copy", commit_cure};

constexpr int quarters = TensorMemory::lanes / warp_size;
constexpr Type word = {32};

// The memory that one thread's instruction uses.
class Operands {
 public:
  Operands(Warp& warp, int lane, Lanes starters)
      : warp(warp), lane(lane), starters_(starters), access_(warp, Engine::tensor_core) {}

  Descriptor descriptor(Register reg, bool is_transposed) const {
    constexpr BitField version = {46, 3};
    constexpr BitField swizzle = {61, 3};
    uint64_t bits = warp[reg][lane];
    if (swizzle.in(bits) % 2 && swizzle.in(bits) > 1) warp.forbid(lane, "gives a descriptor no valid swizzle");
    if (version.in(bits) != 1) warp.notice_undefined(lane, "gives tcgen05 a descriptor whose bits 46 to 48 are not 1");
    return Descriptor(bits, is_transposed);
  }

  // With `packed_bits`, each chunk has sixteen narrow elements and then padding.
  Packed gather(Block& block, const Descriptor& descriptor, Type type, int rows, int k, int packed_bits = 0) {
    return descriptor.gather(type, 0, rows, k, [&](const std::vector<uint32_t>& offsets, char* next) {
      for (uint32_t offset : offsets) {
        Span span = access_.locate(lane, block.shared_address(offset), chunk_bytes, Effect::read);
        require_proxy_fence(access_, lane, starters_, span);
        memcpy(next, access_.read(lane, span), chunk_bytes);
        if (packed_bits) unpack_chunk(next, packed_bits);
        next += chunk_bytes;
      }
    });
  }

  // Some lanes of a column.
  const uint32_t* read(Block& block, int first_lane, int count, int column) {
    Span span = block.tensor_memory.at(warp, lane, first_lane, count, column);
    return reinterpret_cast<const uint32_t*>(access_.read(lane, span));
  }

  void write(Block& block, int first_lane, int count, int column, const uint32_t* words) {
    access_.write(lane, block.tensor_memory.at(warp, lane, first_lane, count, column), words);
  }

  Warp& warp;
  const int lane;

 private:
  Lanes starters_;
  Access access_;
};

enum class Kind { f16, tf32, f8f6f4, i8, mxf8f6f4, mxf4, mxf4nvf4 };

struct Side {
  Type type;
  bool is_transposed;
  int first_scale;  // its byte in a word
};

// The instruction descriptor.
struct Request {
  Request(uint32_t bits, Kind kind) {
    bool is_scaled = kind >= Kind::mxf8f6f4;
    bool is_float4 = kind >= Kind::mxf4;
    a = {factor_type(kind, BitField{7, 3}.in(bits)), bool(BitField{15}.in(bits)), int(BitField{29, 2}.in(bits))};
    b = {factor_type(kind, BitField{10, 3}.in(bits)), bool(BitField{16}.in(bits)), int(BitField{4, 2}.in(bits))};
    const char* const sum_types[] = {"f16", "f32", "s32", "b8"};
    d_type = *type_named(is_scaled ? "f32" : sum_types[BitField{4, 2}.in(bits)]);
    scale_type = *type_named(BitField{23}.in(bits) ? "ue8m0" : "ue4m3");
    is_sparse = BitField{2}.in(bits);
    saturates = BitField{3}.in(bits);
    negates = BitField{13}.in(bits) != BitField{14}.in(bits);
    n = BitField{17, 6}.in(bits) * 8;
    m = BitField{24, 5}.in(bits) * 16;
    k = is_float4 ? (BitField{31}.in(bits) ? 96 : 64) : 256 / std::max(a.type.bits, CHAR_BIT);
  }

  // With no bits, if the kind has none for that code.
  static Type factor_type(Kind kind, uint32_t code) {
    const char* const names[][8] = {{"f16", "bf16"},
                                    {nullptr, nullptr, "tf32"},
                                    {"e4m3", "e5m2", nullptr, "e2m3", "e3m2", "e2m1"},
                                    {"u8", "s8"},
                                    {"e4m3", "e5m2", nullptr, "e2m3", "e3m2", "e2m1"},
                                    {nullptr, "e2m1"},
                                    {nullptr, "e2m1"}};
    const char* name = names[int(kind)][code];
    return name ? *type_named(name) : Type{0};
  }

  Side a;
  Side b;
  Type d_type;
  Type scale_type;
  bool is_sparse;
  bool saturates;
  bool negates;
  int m;
  int n;
  int k;
};

// What one quarter of a block's lanes holds of D.
struct Part {
  int first_lane;
  int first_row;  // among the block's own
  int rows;
  int first_column;
  int columns;
};

// D = A * B + D. Each block of a pair has half of A's rows and of B's columns, and gets its own rows of D.
class Product {
 public:
  explicit Product(Statement& statement) : is_of_pair_(take_pairing(statement)) {
    kind_ = Kind(statement.choose(
        {"kind::f16", "kind::tf32", "kind::f8f6f4", "kind::i8", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"}));
    if (statement.has("sp") || statement.has("ws")) statement.refuse();
    statement.take_starting("collector::a::");  // only a hint
    size_t next = 0;
    d_ = {statement, next++};
    is_a_in_shared_ = !statement.operand(next).is_address;
    a_ = {statement, next++};
    b_ = statement.reg(next++);
    request_ = statement.reg(next++);
    if (statement.take("block_scale")) {
      statement.ignore({"scale_vec::1X", "scale_vec::2X", "block32"});
      block_ = statement.choose({"scale_vec::4X", "block16"}) == none_of_them ? 32 : 16;
      a_scales_ = {statement, next++};
      b_scales_ = {statement, next++};
    } else if (statement.operand(next).items.size() > 1) {
      kept_lanes_ = statement.regs(next++);
    }
    accumulates_ = statement.predicate(next++);
    if (next < statement.operands.size()) d_scale_ = ldexp(1, -statement.number(next));
    statement.starts = &product_kind;
  }

  void operator()(Warp& warp, Lanes lanes) const {
    for (int lane : each(lanes)) {
      Operands operands(warp, lane, lanes);
      Request request(warp[request_][lane], kind_);
      if (request.is_sparse) fault(Error::unsupported, "a sparse tcgen05.mma");
      if (const char* flaw = flaw_of(request, operands)) warp.forbid(lane, "starts a tcgen05.mma with %s", flaw);
      std::vector<Block*> blocks = blocks_of(warp, lane, is_of_pair_);
      Packed b = read_shared(operands, blocks, b_, request.b, request.n, request.k);
      for (size_t index = 0; index < blocks.size(); ++index) multiply(operands, *blocks[index], index, request, b);
      constexpr int terms_per_step = 16 * 8 * 16;  // as in a warp's mma
      warp.launch.steps_left -= request.m * request.n * request.k / terms_per_step;
    }
  }

 private:
  int block_count() const { return is_of_pair_ ? 2 : 1; }

  const char* flaw_of(const Request& request, const Operands& operands) const {
    const Side& a = request.a;
    const Side& b = request.b;
    if (!a.type.bits || !b.type.bits || (kind_ == Kind::f16 && a.type.format != b.type.format)) {
      return "factors of types that its kind lacks";
    }
    bool may_be_half = a.type.format == &float16 || kind_ == Kind::f8f6f4;
    bool fits =
        request.d_type.bits == 32 ? !request.d_type.format == !a.type.format : request.d_type.format && may_be_half;
    if (!fits) return "accumulators of a type that its factors don't allow";
    int rows = request.m / block_count();
    if (rows != 128 && (rows != 64 || (block_ && !is_of_pair_))) return "an M that it does not have";
    bool has_wide_steps =
        (b.is_transposed && b.type.bits <= CHAR_BIT) || (kind_ == Kind::i8 && (is_of_pair_ || request.n > 32));
    if (!request.n || request.n > 256 || request.n % ((has_wide_steps ? 16 : 8) * block_count())) {
      return "an N that it does not have";
    }
    if (request.k == 96 && KP_OF_GPU(gpu.sm != 103)) return "a K of 96, which only sm_103 has";
    if ((kind_ >= Kind::mxf4 && (a.is_transposed || b.is_transposed)) || (a.is_transposed && !is_a_in_shared_)) {
      return "a factor that can't be transposed";
    }
    if (block_ == 32 && request.scale_type.format != &scale_e8m0) return "scales of ue4m3 for blocks of 32";
    int scale_step = block_ && request.k != 96 ? request.k / block_ : block_ == 16 ? 2 : 1;
    if (block_ && (a.first_scale % scale_step || b.first_scale % scale_step))
      return "a scale ID that it does not allow";
    int first_lane = d_.in(operands.warp, operands.lane).lane;
    if (first_lane != 0 && (first_lane != 16 || request.m != 64)) return "accumulators that start in the wrong lane";
    return nullptr;
  }

  // Each block gives an equal share of the rows.
  Packed read_shared(Operands& operands, const std::vector<Block*>& blocks, Register reg, const Side& side, int rows,
                     int k) const {
    bool is_padded = side.type.bits < CHAR_BIT && kind_ < Kind::mxf4;
    Type type = is_padded ? Type{CHAR_BIT, true, side.type.format} : side.type;
    Descriptor descriptor = operands.descriptor(reg, side.is_transposed);
    if (side.is_transposed && (type.bits == 32) != (descriptor.swizzle().atom == 32)) {
      operands.warp.forbid(operands.lane, "transposes a factor with a swizzle that its type does not allow");
    }
    Packed all(type, rows, k);
    int share = rows / blocks.size();
    for (size_t index = 0; index < blocks.size(); ++index) {
      Packed own = operands.gather(*blocks[index], descriptor, type, share, k, is_padded ? side.type.bits : 0);
      memcpy(all.row(index * share), own.row(0), share * own.row_bytes);
    }
    return all;
  }

  Packed read_a_from_tensor_memory(Operands& operands, Block& block, const Request& request, const Part& part) const {
    Type type = request.a.type;
    Packed a(type.bits < CHAR_BIT && kind_ < Kind::mxf4 ? in_byte(type) : type, part.rows, request.k);
    TensorAddress start = a_.in(operands.warp, operands.lane);
    if (start.lane != part.first_lane % warp_size)
      operands.warp.forbid(operands.lane, "starts A and D in different lanes");
    for (int byte = 0; byte < a.row_bytes; byte += sizeof(uint32_t)) {
      const uint32_t* words = operands.read(block, part.first_lane, part.rows, start.column + byte / sizeof(uint32_t));
      for (int row = 0; row < part.rows; ++row) memcpy(a.row(row) + byte, &words[row], sizeof(uint32_t));
    }
    return a;
  }

  static Packed rows_of(const Packed& matrix, int first, int count) {
    Packed rows(matrix.type, count, matrix.columns);
    memcpy(rows.row(0), matrix.row(first), count * matrix.row_bytes);
    return rows;
  }

  // Each quarter has a copy of the scales, with 32 rows to a column and four blocks to a word.
  void scale(Operands& operands, Block& block, const Request& request, const Part& part, bool is_a,
             Factor& factor) const {
    const Side& side = is_a ? request.a : request.b;
    int first_column = (is_a ? a_scales_ : b_scales_).in(operands.warp, operands.lane).column;
    int first_row = is_a ? part.first_row : 0;
    int rows = is_a ? part.rows : part.columns;
    int columns_per_word = round_up(first_row + rows, TensorMemory::lanes) / warp_size;
    int count = request.k / block_;
    for (int number = 0; number < count; ++number) {
      int byte = side.first_scale + number;
      const uint32_t* words = nullptr;
      for (int row = 0; row < rows; ++row) {
        int column = first_column + byte / 4 * columns_per_word + (first_row + row) / warp_size;
        if (row % warp_size == 0) words = operands.read(block, part.first_lane, warp_size, column);
        factor.scale(row, number, count, request.scale_type, words[row % warp_size] >> byte % 4 * CHAR_BIT);
      }
    }
  }

  // With 64 rows, a block alone fills half of each quarter. One of a pair has them twice, each with half of the
  // columns.
  Part part_of(int quarter, const Request& request, int first_lane) const {
    first_lane += quarter * warp_size;
    if (request.m / block_count() == TensorMemory::lanes) return {first_lane, first_lane, warp_size, 0, request.n};
    if (!is_of_pair_) return {first_lane, quarter * warp_size / 2, warp_size / 2, 0, request.n};
    return {first_lane, quarter % 2 * warp_size, warp_size, quarter / 2 * request.n / 2, request.n / 2};
  }

  void multiply(Operands& operands, Block& block, int block_index, const Request& request, const Packed& b) const {
    static Factor left;  // launches take turns on the device
    static Factor right;
    const Warp& warp = operands.warp;
    std::optional<Packed> a;
    if (is_a_in_shared_)
      a = read_shared(operands, {&block}, a_.address.base, request.a, request.m / block_count(), request.k);
    Type summed_as = kind_ < Kind::mxf4 ? Type{std::max(request.a.type.bits, CHAR_BIT), true, request.a.type.format}
                                        : request.a.type;
    Summation how = summation_of({Instructions::tcgen05, summed_as, request.d_type, false, request.saturates});
    TensorAddress d = d_.in(warp, operands.lane);
    for (int quarter = 0; quarter < quarters; ++quarter) {
      Part part = part_of(quarter, request, d.lane);
      left.read(a ? rows_of(*a, part.first_row, part.rows) : read_a_from_tensor_memory(operands, block, request, part));
      if (quarter == 0 || block_ || part.columns < request.n) right.read(rows_of(b, part.first_column, part.columns));
      if (request.negates) left.negate();
      if (block_) {
        scale(operands, block, request, part, /*is_a=*/true, left);
        scale(operands, block, request, part, /*is_a=*/false, right);
      }
      Lanes kept = kept_lanes_.empty() ? 0 : warp[kept_lanes_.at(block_index * quarters + quarter)][operands.lane];
      accumulate(operands, block, part, d.column, kept >> d.lane, left, right, how);
    }
  }

  // We keep tensor memory column by column, so the sums are D's transpose.
  void accumulate(Operands& operands, Block& block, const Part& part, int first_column, Lanes kept, const Factor& left,
                  const Factor& right, const Summation& how) const {
    static Sums sums;
    sums.clear(part.columns, part.rows);
    bool accumulates = accumulates_.in(operands.warp[accumulates_.reg], operands.lane);
    auto sum_at = [&](int column, int row) -> float& { return sums.at(column, row)[row % tile_rows]; };
    for (int column = 0; accumulates && column < part.columns; ++column) {
      const uint32_t* words = operands.read(block, part.first_lane, part.rows, first_column + column);
      for (int row = 0; row < part.rows; row += tile_rows)
        memcpy(sums.at(column, row), words + row, tile_rows * sizeof(float));
      for (int row = 0; (how.is_half || d_scale_ != 1) && row < part.rows; ++row) {
        sum_at(column, row) = decode(how.is_half ? float16 : float32, words[row]) * d_scale_;
      }
    }
    sums.add_product(right, left, how);
    for (int column = 0; column < part.columns; ++column) {
      uint32_t words[warp_size];
      for (int row = 0; row < part.rows; row += tile_rows)
        memcpy(words + row, sums.at(column, row), tile_rows * sizeof(float));
      for (int row = 0; how.is_half && row < part.rows; ++row) words[row] = encode(float16, sum_at(column, row));
      for (int row : each(low_bits(kept, part.rows))) {
        words[row] = operands.read(block, part.first_lane, part.rows, first_column + column)[row];
      }
      operands.write(block, part.first_lane, part.rows, first_column + column, words);
    }
  }

  bool is_of_pair_;
  Kind kind_;
  TensorOperand d_;
  bool is_a_in_shared_;
  TensorOperand a_;  // or its descriptor
  Register b_;
  Register request_;
  int block_ = 0;  // elements that share a scale
  TensorOperand a_scales_;
  TensorOperand b_scales_;
  std::vector<Register> kept_lanes_;  // that are not written
  Predicate accumulates_;
  double d_scale_ = 1;
};

}  // namespace
}  // namespace kp::emulator::tcgen05::products

kp::emulator::Action kp::emulator::tcgen05::decode_product(Statement& statement) {
  return products::Product(statement);
}

// Each block copies from its own shared memory. A source of fewer than 128 rows goes to several quarters.
kp::emulator::Action kp::emulator::tcgen05::decode_copy(Statement& statement) {
  using namespace products;
  statement.starts = &copy_kind;
  bool is_of_pair = take_pairing(statement);
  int shape = statement.choose({"128x256b", "128x128b", "64x128b", "32x128b"});
  int rows = TensorMemory::lanes >> std::max(shape - 1, 0);
  int columns = shape == 0 ? 8 : 4;
  int neighbours = statement.take("warpx2::01_23") ? 2 : 1;  // quarters in a row that get the same
  statement.ignore({"warpx2::02_13", "warpx4"});
  return [=, to = TensorOperand(statement, 0), from = statement.reg(1)](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      Operands operands(warp, lane, lanes);
      TensorAddress start = to.in(warp, lane);
      for (Block* block : blocks_of(warp, lane, is_of_pair)) {
        Packed source = operands.gather(*block, operands.descriptor(from, false), word, rows, columns).transposed();
        for (int column = 0; column < columns; ++column) {
          for (int quarter = 0; quarter < quarters; ++quarter) {
            auto words =
                reinterpret_cast<const uint32_t*>(source.row(column)) + quarter / neighbours * warp_size % rows;
            operands.write(*block, start.lane + quarter * warp_size, warp_size, start.column + column, words);
          }
        }
      }
    }
  };
}
