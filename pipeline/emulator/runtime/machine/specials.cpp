#include "specials.h"

#include "launch.h"

namespace kp::emulator {
namespace {

uint64_t workspace_address(const Warp& warp) { return warp.launch.workspace ? warp.launch.workspace->start : 0; }

uint64_t thread_index(const Warp& warp, int lane, int axis) {
  return warp.launch.shape.block.position(warp.index * warp_size + lane).along(axis);
}

struct NamedSpecial {
  std::string_view name;
  SpecialValue* value;
};

#define KP_SPECIAL(name, value)                                                                                    \
  {name, []([[maybe_unused]] const Warp& warp, [[maybe_unused]] int lane, [[maybe_unused]] int axis) -> uint64_t { \
     return value;                                                                                                 \
   }}

const NamedSpecial named_specials[] = {
    {"%tid", thread_index},
    KP_SPECIAL("%ntid", warp.launch.shape.block.along(axis)),
    KP_SPECIAL("%ctaid", warp.block.position.along(axis)),
    KP_SPECIAL("%nctaid", warp.launch.shape.grid.along(axis)),
    KP_SPECIAL("%laneid", lane),
    KP_SPECIAL("%warpid", warp.index),
    KP_SPECIAL("%nwarpid", KP_OF_GPU(gpu.threads / warp_size)),
    KP_SPECIAL("%smid", KP_OF_GPU(warp.block.id % gpu.reported_multiprocessors())),
    KP_SPECIAL("%nsmid", KP_OF_GPU(gpu.reported_multiprocessors())),
    KP_SPECIAL("%gridid", warp.launch.started_at),
    KP_SPECIAL("%lanemask_eq", only(lane)),
    KP_SPECIAL("%lanemask_lt", only(lane) - 1),
    KP_SPECIAL("%lanemask_le", (only(lane) - 1) | only(lane)),
    KP_SPECIAL("%lanemask_ge", ~(only(lane) - 1)),
    KP_SPECIAL("%lanemask_gt", ~(only(lane) - 1) & ~only(lane)),
    KP_SPECIAL("%clusterid", warp.block.cluster.position.along(axis)),
    KP_SPECIAL("%nclusterid", warp.launch.clusters().along(axis)),
    KP_SPECIAL("%cluster_ctaid", warp.launch.shape.cluster.position(warp.block.rank).along(axis)),
    KP_SPECIAL("%cluster_nctaid", warp.launch.shape.cluster.along(axis)),
    KP_SPECIAL("%cluster_ctarank", warp.block.rank),
    KP_SPECIAL("%cluster_nctarank", warp.launch.shape.cluster.volume()),
    KP_SPECIAL("%is_explicit_cluster", warp.launch.shape.cluster.volume() > 1),
    KP_SPECIAL("%dynamic_smem_size", warp.launch.shape.dynamic_shared_bytes),
    KP_SPECIAL("%total_smem_size", warp.launch.shape.dynamic_shared_bytes + warp.program.static_shared_bytes),
    KP_SPECIAL("%reserved_smem_offset_1", warp.block.shared_address(0)),
    KP_SPECIAL("%envreg0", 0),
    KP_SPECIAL("%envreg1", workspace_address(warp) >> 32),
    KP_SPECIAL("%envreg2", uint32_t(workspace_address(warp))),
};

#undef KP_SPECIAL

}  // namespace

Special special_named(std::string_view name) {
  size_t dot = name.find('.');
  int axis = dot == std::string_view::npos ? 0 : name.back() - 'x';
  for (const NamedSpecial& special : named_specials) {
    bool is_of_position = special.name == "%ctaid" || special.name == "%clusterid" || special.name == "%smid";
    if (special.name == name.substr(0, dot)) return {zero_register, special.value, axis, is_of_position};
  }
  return {};
}

}  // namespace kp::emulator
