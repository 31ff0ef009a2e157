// Cluster launch control: a running cluster takes over the work of one that has not started.
#include <string.h>

#include "semantics.h"

namespace kp::emulator::launch_control {
namespace {

constexpr AsyncKind request = {"a try_cancel", "the request"};

// It is opaque to kernels.
struct Response {
  Triple first_block = {~0u, ~0u, ~0u};
  uint32_t is_cancelled = false;
};

Response cancel(Launch& launch) {
  std::optional<uint64_t> number = launch.unstarted.cancel();
  if (!number) return {};
  Triple position = launch.clusters().position(*number);
  const Triple& size = launch.shape.cluster;
  return {{position.x * size.x, position.y * size.y, position.z * size.z}, true};
}

Action decode_request(Statement& statement) {
  statement.starts = &request;
  statement.ignore({"async", "mbarrier::complete_tx::bytes", "b128"});
  bool is_multicast = statement.take("multicast::cluster::all");
  Space space = statement.space();
  return [=, result = statement.address(0, space), barrier = statement.address(1, space)](Warp& warp, Lanes lanes) {
    Access access(warp, Space::shared);
    for (int lane : each(lanes)) {
      if (warp.block.has_failed_to_cancel)
        warp.notice_undefined(lane, "tries to cancel a cluster after a try has failed");
      Response response = cancel(warp.launch);
      for (int rank :
           each(is_multicast ? low_bits(~0ull, warp.launch.shape.cluster.volume()) : only(warp.block.rank))) {
        Span to =
            access.locate(lane, in_block(result.in(warp[result.base], lane), rank), sizeof response, Effect::write);
        access.check_start(lane, to, Effect::write);
        AsyncWork work = {warp.pc};
        work.data.resize(sizeof response);
        memcpy(work.data.data(), &response, sizeof response);
        work.lend_target(to);
        uint32_t address = in_block(barrier.in(warp[barrier.base], lane), rank);
        find_mbarrier(warp, lane, Space::shared, address).barrier.add_copy(work);
      }
    }
    warp.launch.made_progress();
  };
}

Action decode_query(Statement& statement) {
  statement.ignore({"pred", "v4", "b32", "b128"});
  bool asks_success = statement.take("is_canceled");
  int first = asks_success ? 3 : statement.choose({"get_first_ctaid::x", "get_first_ctaid::y", "get_first_ctaid::z"});
  if (statement.take("get_first_ctaid")) first = 0;
  if (first == none_of_them) statement.refuse();
  return [=, results = statement.regs(0), halves = statement.regs(1)](Warp& warp, Lanes lanes) {
    for (int lane : each(lanes)) {
      for (size_t index = 0; index < results.size(); ++index) {
        size_t field = first + index;
        warp[results[index]][lane] = uint32_t(warp[halves.at(field / 2)][lane] >> field % 2 * 32);
      }
      if (asks_success && !warp[results[0]][lane]) warp.block.has_failed_to_cancel = true;
    }
  };
}

}  // namespace
}  // namespace kp::emulator::launch_control

kp::emulator::Action kp::emulator::decode_launch_control(Statement& statement) {
  if (statement.opcode != "clusterlaunchcontrol") return {};
  if (statement.take("try_cancel")) return launch_control::decode_request(statement);
  statement.ignore({"query_cancel"});
  return launch_control::decode_query(statement);
}
