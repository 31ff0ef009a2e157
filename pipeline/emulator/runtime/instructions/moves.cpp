// mov, and the instructions that turn one kind of address into another.
#include "semantics.h"

namespace kp::emulator::moves {
namespace {

// Time passes only when it is asked for, so that a delay ends soon and every run is the same.
constexpr uint64_t nanoseconds_per_look = 100;

Action read_clock(Register result, int shift) {
  return [=](Warp& warp, Lanes lanes) {
    warp.launch.nanoseconds += nanoseconds_per_look;
    for (int lane : each(lanes)) warp[result][lane] = warp.launch.nanoseconds >> shift;
  };
}

// Either side may be a vector, as in mov.b64 {low, high}, whole.
Action repack(const std::vector<Register>& results, const std::vector<Register>& sources, int width) {
  return [=](Warp& warp, Lanes lanes) {
    int source_bits = width / sources.size();
    int result_bits = width / results.size();
    constexpr int word_bits = 64;
    WarpRegister words[2] = {};
    uint64_t mask = low_bits(~0ull, source_bits);
    for (int index = 0, bit = 0; bit < width; ++index, bit += source_bits) {
      const WarpRegister& source = warp[sources[index]];
      KP_FOR_ALL_LANES(lane) words[bit / word_bits][lane] |= (source[lane] & mask) << bit % word_bits;
    }
    for (int index = 0, bit = 0; bit < width; ++index, bit += result_bits) {
      warp.compute(results[index], lanes, [&](WarpRegister& result) {
        KP_FOR_ALL_LANES(lane) result[lane] = words[bit / word_bits][lane] >> bit % word_bits;
      });
    }
  };
}

// An element may be on both sides.
Action move_vector(const std::vector<Register>& results, const std::vector<Register>& sources) {
  return [=](Warp& warp, Lanes lanes) {
    std::vector<WarpRegister> values;
    for (Register source : sources) values.push_back(warp[source]);
    for (size_t index = 0; index < results.size(); ++index) warp.set(results[index], lanes, values.at(index));
  };
}

Action decode_mov(Statement& statement) {
  int length = take_vector_length(statement);
  Type type = statement.type();
  const Item& source = statement.operand(1).items.at(0);
  if (starts_with(source.name, "%clock") || starts_with(source.name, "%globaltimer")) {
    constexpr int half_bits = 32;
    bool is_upper_half = source.name == "%clock_hi" || source.name == "%globaltimer_hi";
    return read_clock(statement.reg(0), is_upper_half ? half_bits : 0);
  }
  std::vector<Register> results = statement.regs(0);
  std::vector<Register> sources = statement.regs(1, type);
  if (length > 1) return move_vector(results, sources);
  if (results.size() > 1 || sources.size() > 1) return repack(results, sources, type.width());
  if (int64_t offset = statement.operand(1).offset) {
    return [result = results[0], base = sources[0], offset](Warp& warp, Lanes lanes) {
      for (int lane : each(lanes)) warp[result][lane] = warp[base][lane] + offset;
    };
  }
  return [result = results[0], from = sources[0]](Warp& warp, Lanes lanes) { warp.set(result, lanes, warp[from]); };
}

// All of a function's local arrays lie in one, and the compiler takes the address of each as %SP or %SPL plus a number.
bool takes_local_address(const Statement& statement) {
  if (statement.opcode != "add" || statement.operands.size() != 3) return false;
  std::string_view base = statement.operands[1].items.at(0).name;
  return (base == "%SP" || base == "%SPL") && statement.operands[2].items.at(0).kind == Item::literal;
}

Action decode_local_address(Statement& statement) {
  statement.type();
  Register result = statement.reg(0);
  Register base = statement.reg(1);
  size_t offset = statement.number(2);
  Routine& routine = *statement.routine;
  routine.object_starts.push_back(routine.depot_offset + offset);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) warp[result][lane] = with_origin(warp[base][lane] + offset);
  };
}

uint64_t window_of(Space space) {
  if (space == Space::shared) return shared_window;
  return space == Space::local ? local_window : 0;
}

Action decode_cvta(Statement& statement) {
  bool to_generic = !statement.take("to");
  Space space = statement.space();
  statement.type();
  Register result = statement.reg(0);
  Address source = statement.address(1, space);
  uint64_t window = window_of(source.space);
  source.bits = to_generic && space == Space::shared ? 32 : 64;
  return [=](Warp& warp, Lanes lanes) {
    warp.compute(result, lanes, [&](WarpRegister& addresses) {
      const WarpRegister& given = source.in_all(warp[source.base], addresses);
      uint64_t shift = to_generic ? window : -window;
      KP_FOR_ALL_LANES(lane) addresses[lane] = given[lane] + shift;
    });
  };
}

Action decode_isspacep(Statement& statement) {
  bool is_any_block = statement.has("shared::cluster");
  Space space = statement.space();
  if (space == Space::constant || space == Space::parameter) statement.refuse();
  Register result = statement.reg(0);
  Register source = statement.reg(1);
  return [=](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      uint64_t address = warp[source][lane];
      bool is_in_reach = space != Space::shared || is_any_block || warp.block.owner_of(address) == &warp.block;
      warp[result][lane] = (address & window_mask) == window_of(space) && is_in_reach;
    }
  };
}

// mapa gives the same address in another block, and getctarank says whose an address is.
Action decode_rank(Statement& statement) {
  bool maps = statement.opcode == "mapa";
  Space space = statement.space();
  statement.type();
  Register result = statement.reg(0);
  Register rank = statement.reg_or_zero(2);
  Address source = statement.address(1, space);
  return [=](Warp& warp, Lanes lanes) {
    constexpr uint64_t rank_mask = uint64_t(0xff) << rank_shift;
    for (int lane : each(lanes)) {
      uint64_t address = source.in(warp[source.base], lane);
      uint64_t mapped = (address & ~rank_mask) | (warp[rank][lane] << rank_shift & rank_mask);
      warp[result][lane] = maps ? mapped : (address & rank_mask) >> rank_shift;
    }
  };
}

}  // namespace
}  // namespace kp::emulator::moves

kp::emulator::Action kp::emulator::decode_move(Statement& statement) {
  using namespace moves;
  if (statement.opcode == "mov") return decode_mov(statement);
  if (takes_local_address(statement)) return decode_local_address(statement);
  if (statement.opcode == "cvta") return decode_cvta(statement);
  if (statement.opcode == "isspacep") return decode_isspacep(statement);
  if (statement.opcode == "mapa" || statement.opcode == "getctarank") return decode_rank(statement);
  return {};
}
