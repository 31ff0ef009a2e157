"""Replays recorded tuning spaces through `pipeline.search`, random search and Kernel Tuner.

    python benchmarks/search.py FOLDER [SEEDS]

Each CSV in FOLDER has a column for each parameter, then `status` and `time_ms`. Kernel Tuner's rows need
`pip install kernel_tuner`.
"""

import csv
import importlib.util
import json
import math
import random
import statistics
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

from harness import header, row

import pipeline
from pipeline.tune.search import Search

BUDGETS = (50, 100)


def read(path):
    """Each configuration's time, which is None for a failure."""
    with path.open() as file:
        (*names, _, _), *rows = csv.reader(file)
    return names, {tuple(map(int, r[:-2])): float(r[-1]) if r[-2] == "ok" else None for r in rows}


def ours(names, times, seed):
    seen = []

    def measure(candidate):
        seen.append(times[tuple(candidate.values())])
        return seen[-1]

    pipeline.search([dict(zip(names, key, strict=True)) for key in times], measure, budget=max(BUDGETS), seed=seed)
    return seen


def ours_in_batches(names, times, seed, size=8):
    values, seen = list(times.values()), []
    search = Search([dict(zip(names, key, strict=True)) for key in times], max(BUDGETS), seed)
    while batch := [index for index in (search.ask() for _ in range(size)) if index is not None]:
        for index in batch:
            seen.append(values[index])
            search.tell(index, values[index] and [values[index]])
    return seen


def at_random(names, times, seed):
    return random.Random(seed).sample(list(times.values()), max(BUDGETS))


def kernel_tuner(strategy, names, times, seed):
    from kernel_tuner import tune_kernel

    def is_recorded(params):
        return tuple(params[name] for name in names) in times

    params = {name: sorted({key[i] for key in times}) for i, name in enumerate(names)}
    recorded = {
        ",".join(map(str, key)): dict(zip(names, key, strict=True))
        | ({"time": ms} if ms else {"__error__": "RuntimeFailedConfig"})
        for key, ms in times.items()
    }
    described = {"device_name": "replay", "kernel_name": "k", "problem_size": 1, "objective": "time"}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder) / "cache.json"
        path.write_text(json.dumps(described | {"tune_params_keys": names, "tune_params": params, "cache": recorded}))
        results, _ = tune_kernel(
            *("k", f"__global__ void k() {{ /* {' '.join(names)} */ }}", 1, [], params),
            restrictions=is_recorded,
            strategy=strategy,
            strategy_options={"max_fevals": max(BUDGETS)},
            cache=str(path),
            simulation_mode=True,
            quiet=True,
            seed=seed,
        )
    return [times[key] for key in dict.fromkeys(tuple(result[name] for name in names) for result in results)]


def choosing_ms():
    """The longest that one choice takes, in a space of 20,000."""
    rng = random.Random(0)
    search, worst = Search([{name: rng.randrange(8) for name in "abcdefghij"} for _ in range(20_000)], 100), 0.0
    for _ in range(100):
        start = time.process_time()
        index = search.ask()
        worst = max(worst, time.process_time() - start)
        search.tell(index, [1 + rng.random()])
    return worst * 1000


def main(folder, seeds="15"):
    spaces = {path.stem: read(path) for path in sorted(Path(folder).glob("*.csv"))}
    searches = {"`pipeline.search`": ours, "The same, 8 at a time": ours_in_batches, "Random": at_random}
    if importlib.util.find_spec("kernel_tuner"):
        searches |= {
            f"Kernel Tuner, `{s}`": partial(kernel_tuner, s) for s in ("hybrid_vndx", "adaptive_tabu_greywolf")
        }
    print(f"Choosing among 20,000 takes at most {choosing_ms():.1f} ms\n")
    header("Search", *(f"After {budget}" for budget in BUDGETS), *spaces)
    for name, search in searches.items():
        scores = []
        for names, times in spaces.values():
            best = min(filter(None, times.values()))
            runs = [search(names, times, seed) for seed in range(int(seeds))]
            scores.append(
                [statistics.median(best / min(filter(None, r[:b]), default=math.inf) for r in runs) for b in BUDGETS]
            )
        means = [f"{statistics.mean(column):.3f}" for column in zip(*scores, strict=True)]
        row(name, *means, *(f"{early:.2f}, {late:.2f}" for early, late in scores))


if __name__ == "__main__":
    main(*sys.argv[1:])
