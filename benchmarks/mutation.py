"""Plants seeded bugs in kernels/, and counts those that `doit` rejects with no GPU.

Each verdict is logged in FOLDER as it comes, so a campaign that was stopped goes on from there.
"""

import argparse
import json
import sys
import time
import tomllib
from collections import Counter
from pathlib import Path

from harness import header, row
from mutation_builds import KERNELS, Builds, Fate, Verdict, every_op
from mutation_rules import RULES, drawn, every_mutant

SEED = 0
COUNT = 200  # of mutants that compile
SURVIVORS = Path(__file__).with_name("mutation_survivors.toml")

MISSED = "missed"


def excuses():
    """For each listed survivor's name, the class of reason why no check could fail."""
    classes = tomllib.loads(SURVIVORS.read_text())
    return {entry["mutant"]: name for name, entries in classes.items() for entry in entries}


class Log:
    """A line of JSON for each verdict. A mutant's last one stands."""

    def __init__(self, path):
        self._path = path
        path.touch()
        entries = [json.loads(line) for line in path.read_text().splitlines()]
        self.verdicts = {entry["mutant"]: Verdict(Fate(entry["fate"]), entry["cause"]) for entry in entries}

    def add(self, mutant, verdict):
        self.verdicts[mutant.name] = verdict
        with self._path.open("a") as file:
            print(json.dumps({"mutant": mutant.name, **verdict._asdict()}), file=file)


def require_passing(builds):
    for op in every_op():
        for build in (builds.quick, builds.full):
            verdict = build(op)
            if verdict.fate != Fate.SURVIVED:
                sys.exit(f"{op.name} fails with no bug planted: {verdict.cause}")


def campaign(mutants, count, builds, log):
    """The verdicts on the first of `mutants`, up to where `count` have compiled."""
    verdicts = {}
    compiled = 0
    listed = excuses()
    for mutant in mutants:
        if compiled == count:
            break
        if mutant.name not in log.verdicts:
            start = time.perf_counter()
            # Whole builds take minutes, and could not reject a listed survivor.
            log.add(mutant, builds.judge(mutant, quickly=mutant.name in listed))
            seconds = time.perf_counter() - start
            print(f"{compiled}/{count} {log.verdicts[mutant.name].fate} in {seconds:.0f} s: {mutant.name}", flush=True)
        verdicts[mutant] = log.verdicts[mutant.name]
        compiled += verdicts[mutant].fate != Fate.UNCOMPILED
    return verdicts


def report(verdicts):
    listed = excuses()
    columns = {
        mutant: listed.get(mutant.name, MISSED) if verdict.fate == Fate.SURVIVED else verdict.fate
        for mutant, verdict in verdicts.items()
    }
    titles = [Fate.CAUGHT, MISSED, Fate.UNRUN, *dict.fromkeys(listed.values()), Fate.UNCOMPILED]
    header("Kind", *(title.capitalize() for title in titles))
    for kind in RULES:
        counts = Counter(column for mutant, column in columns.items() if mutant.kind == kind)
        row(kind.capitalize(), *(counts[title] for title in titles))
    totals = Counter(columns.values())
    row("All", *(totals[title] for title in titles))

    caught = totals[Fate.CAUGHT]
    harmful = caught + totals[MISSED] + totals[Fate.UNRUN]
    print(f"\nCaught {caught} of the {harmful} that change behaviour: {caught / harmful:.1%}; target 98%")
    for mutant, column in columns.items():
        if column == MISSED:
            print(f"Missed: {mutant.name}")
        if column == Fate.CAUGHT and mutant.name in listed:
            print(f"Caught, though listed as {listed[mutant.name]}: {mutant.name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="for the log and the scratch projects")
    parser.add_argument("--cache", type=Path, help="a cache to share between campaigns; FOLDER/cache by default")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--count", type=int, default=COUNT, help="how many mutants must compile")
    parser.add_argument("--again", choices=["survivors", "missed"], help="judge these again, though they are logged")
    options = parser.parse_args()

    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    builds = Builds(folder, (options.cache or folder / "cache").resolve())
    log = Log(folder / "verdicts.jsonl")
    if options.again:
        spared = excuses() if options.again == "missed" else {}
        for name, verdict in list(log.verdicts.items()):
            if verdict.fate == Fate.SURVIVED and name not in spared:
                del log.verdicts[name]
    require_passing(builds)
    mutants = drawn(every_mutant(KERNELS), options.seed)
    report(campaign(mutants, options.count, builds, log))


if __name__ == "__main__":
    main()
