from pipeline.commands import report
from pipeline.device.device import Counts, LaunchCounts


def full_warps(instructions, **more):
    return Counts(instructions, lanes=32 * instructions, **more)


def test_waste_ranks_above_volume_and_idle_lanes_are_shown_too():
    lines = {
        "k.cu:1": full_warps(100, sectors_fetched=9000, sectors_needed=9000),
        "k.cu:2": full_warps(10, sectors_fetched=80, sectors_needed=40),
        "k.cu:3": full_warps(10, bank_conflicts=310),
        "k.cu:4": full_warps(10, sectors_fetched=10, sectors_needed=10),
        "k.cu:5": Counts(instructions=100, lanes=100),
        "k.cu:6": full_warps(500),
    }
    worst = report.worst_lines(LaunchCounts("k", lines))
    assert [line.place for line in worst] == ["k.cu:3", "k.cu:2", "k.cu:1", "k.cu:5"]
