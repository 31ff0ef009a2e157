// Shuffles, votes, and the rest of what lanes tell each other. None of them orders memory.
#include "semantics.h"

namespace kp::emulator::exchanges {
namespace {

// Two results, of which the second is a predicate that may be left out.
struct Results {
  explicit Results(Statement& statement) {
    std::vector<Register> both = statement.regs(0);
    value = both.at(0);
    predicate = both.size() > 1 ? both[1] : sink_register;
  }
  Register value;
  Register predicate;
};

Register last_operand(Statement& statement) { return statement.reg(statement.operands.size() - 1); }

// Before Volta there was no mask, and whoever was there took part.
void meet_members(Statement& statement, size_t mask, Register offered) {
  bool has_mask = mask < statement.operands.size();
  statement.meets(has_mask ? Meeting::members : Meeting::latecomers, has_mask ? statement.reg(mask) : all_ones_register,
                  offered);
}

enum class Shuffle { up, down, butterfly, indexed };

// Where each lane of a shuffle reads. Its operands seldom change, so this is worked out only when they do.
class Sources {
 public:
  explicit Sources(Shuffle mode) : mode_(mode) { work_out(); }

  void update(const WarpRegister& distances, const WarpRegister& limits) {
    uint64_t changes = 0;
    KP_FOR_ALL_LANES(lane) changes |= (distances[lane] ^ distances_[lane]) | (limits[lane] ^ limits_[lane]);
    if (!changes) return;
    distances_ = distances;
    limits_ = limits;
    work_out();
  }

  int lanes[warp_size];
  WarpRegister are_in_range;

 private:
  // The lane that `lane` asks for. Lanes of one segment agree in the bits of `segment_mask`.
  int asked_by(int lane, int operand, int segment_mask) const {
    switch (mode_) {
      case Shuffle::up:
        return lane - operand;
      case Shuffle::down:
        return lane + operand;
      case Shuffle::butterfly:
        return lane ^ operand;
      default:
        return (lane & segment_mask) | (operand & ~segment_mask);
    }
  }

  void work_out() {
    constexpr int segment_mask_shift = 8;
    for (int lane = 0; lane < warp_size; ++lane) {
      int segment_mask = (limits_[lane] >> segment_mask_shift) % warp_size;
      int clamp = limits_[lane] % warp_size;
      int bound = (lane & segment_mask) | (clamp & ~segment_mask);
      int source = asked_by(lane, distances_[lane] % warp_size, segment_mask);
      are_in_range[lane] = mode_ == Shuffle::up ? source >= bound : source <= bound;
      lanes[lane] = are_in_range[lane] ? source : lane;
    }
  }

  Shuffle mode_;
  WarpRegister distances_ = {};
  WarpRegister limits_ = {};
};

Action decode_shuffle(Statement& statement) {
  auto sources = std::make_shared<Sources>(Shuffle(statement.choose({"up", "down", "bfly", "idx"})));
  statement.type();
  Results results(statement);
  Register distance = statement.reg(2);
  Register limits = statement.reg(3);
  meet_members(statement, 4, statement.reg(1));
  return [=](Warp& warp, Lanes lanes) {
    note_meeting(warp);
    sources->update(warp[distance], warp[limits]);
    warp.compute(results.value, lanes, [&](WarpRegister& values) {
#pragma GCC unroll 8
      for (int lane = 0; lane < warp_size; ++lane) values[lane] = warp.offers[sources->lanes[lane]];
      // Reading a lane that takes no part is undefined. All ones is a NaN, which won't go unnoticed.
      for (int lane : each(warp.partners == all_lanes ? 0 : lanes)) {
        if (!includes(warp.partners, sources->lanes[lane])) values[lane] = ~0ull;
      }
    });
    warp.set(results.predicate, lanes, sources->are_in_range);
  };
}

Action decode_vote(Statement& statement) {
  enum Mode { all, any, uniform, ballot };
  Mode mode = Mode(statement.choose({"all", "any", "uni", "ballot"}));
  statement.type();
  Register result = statement.reg(0);
  Predicate vote = statement.predicate(1);
  meet_members(statement, 2, vote.reg);
  return [=](Warp& warp, Lanes lanes) {
    note_meeting(warp);
    Lanes ayes = 0;
    for (int lane : each(warp.partners)) ayes |= Lanes(vote.in(warp.offers, lane)) << lane;
    uint64_t answers[] = {ayes == warp.partners, ayes != 0, ayes == 0 || ayes == warp.partners, ayes};
    for (int lane : each(lanes)) warp[result][lane] = answers[mode];
  };
}

Action decode_match(Statement& statement) {
  bool needs_all = statement.take("all");
  statement.ignore({"any"});
  Type type = statement.type();
  Results results(statement);
  statement.meets(Meeting::members, statement.reg(2), statement.reg(1));
  return [=](Warp& warp, Lanes lanes) {
    note_meeting(warp);
    for (int lane : each(lanes)) {
      Lanes alike = 0;
      for (int other : each(warp.partners)) {
        alike |= Lanes(type.extended(warp.offers[other] ^ warp.offers[lane]) == 0) << other;
      }
      warp[results.value][lane] = needs_all && alike != warp.partners ? 0 : alike;
      warp[results.predicate][lane] = alike == warp.partners;
    }
  };
}

Action decode_reduction(Statement& statement) {
  Combine* combine = take_combine(statement);
  Type type = statement.type();
  Register result = statement.reg(0);
  statement.meets(Meeting::members, statement.reg(2), statement.reg(1, type));
  return [=](Warp& warp, Lanes lanes) {
    note_meeting(warp);
    int first = first_of(warp.partners);
    uint64_t total = warp.offers[first];
    for (int lane : each(warp.partners & ~only(first))) total = combine(type, total, warp.offers[lane], 0);
    for (int lane : each(lanes)) warp[result][lane] = total;
  };
}

Action decode_election(Statement& statement) {
  Results results(statement);
  statement.meets(Meeting::members, last_operand(statement));
  return [=](Warp& warp, Lanes lanes) {
    note_meeting(warp);
    int leader = first_of(warp.partners);
    for (int lane : each(lanes)) {
      warp[results.value][lane] = leader;
      warp[results.predicate][lane] = lane == leader;
    }
  };
}

Action decode_activemask(Statement& statement) {
  statement.type();
  statement.meets(Meeting::latecomers);
  return [result = statement.reg(0)](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) warp[result][lane] = lanes;
  };
}

struct Decoder {
  std::string_view name;
  Family* decode;
};

const Decoder decoders[] = {{"shfl", decode_shuffle},    {"vote", decode_vote},      {"match", decode_match},
                            {"redux", decode_reduction}, {"elect", decode_election}, {"activemask", decode_activemask}};

}  // namespace
}  // namespace kp::emulator::exchanges

kp::emulator::Action kp::emulator::decode_exchange(Statement& statement) {
  const exchanges::Decoder* decoder = find_named(exchanges::decoders, statement.opcode);
  if (!decoder) return {};
  statement.ignore({"sync"});
  return decoder->decode(statement);
}
