"""A script fails if anything in it does, in the background too."""

import pytest

from pipeline.errors import CommandError
from pipeline.system import bash

SETTLED = "sleep 0.2"  # the jobs have ended before anything waits for them


@pytest.mark.parametrize(
    "script",
    [
        "(exit 3) & true & wait",
        f"(exit 3) &\n(true) &\n({SETTLED})\nwait",
        f'for status in 3 0; do sh -c "exit $status" & done; {SETTLED}; wait',
        f"(exit 3) | cat & true & {SETTLED}; wait",
        f"all() {{ (exit 3) & true & {SETTLED}; wait; }}; (all)",
        f"text=$(sh -c 'exit 3' & true & {SETTLED}; wait)",
        "(exit 3) & first=$!; true & wait $first $!",
        "(sleep 0.1; exit 3) &",
    ],
)
def test_a_background_jobs_failure_is_the_scripts(script):
    with pytest.raises(CommandError) as raised:
        bash.run(script)
    assert (raised.value.status, raised.value.cmd[-1]) == (3, script)


@pytest.mark.parametrize(("job", "status"), [("sh -c 'kill -9 $$'", 128 + 9), ("nosuch", 127)])
def test_so_is_its_death_or_a_missing_program(job, status):
    with pytest.raises(CommandError) as raised:
        bash.run(f"{job} & true & {SETTLED}; wait")
    assert raised.value.status == status


@pytest.mark.parametrize(
    "script",
    [
        f"true & true & {SETTLED}; wait; wait",
        "false & wait $! || true; wait",
        "true | cat & wait $!",
        "false | cat & wait $! || true",
        "sleep 60 | sleep 60 & kill %1; wait",
        "false & wait -n || true; wait",
        "false & wait || true",
        "sleep 60 & kill $!; wait",
        "sleep 60 & trap 'kill $!' EXIT",
        "sleep 60 >/dev/null 2>&1 &\ntrue",
        "true & head -1 < <(yes) >/dev/null; wait",
        "[[ $0 == bash && $# == 0 ]] & wait",
    ],
)
def test_what_a_script_has_dealt_with_does_not_fail_it(script):
    assert bash.run(f"{script}\necho finished").endswith("finished\n")


def test_an_error_has_the_scripts_own_line():
    with pytest.raises(CommandError, match="bash: line 2: nosuch: command not found"):
        bash.run("true &\nnosuch")
