import io
import re

from pipeline.console import terminal
from tests.support.projects import eventually


def test_with_no_terminal_a_long_task_reports_until_it_ends(monkeypatch):
    monkeypatch.setattr(terminal, "REPORT_EVERY", 0.05)
    out = io.StringIO()
    shown = terminal.Terminal(out, out, status=lambda: "stages: 3 run")
    shown.start("tune:slow", None)
    eventually(lambda: len(re.findall(r"still tune:slow  \d+ s  \(stages: 3 run\)", out.getvalue())) >= 2)
    shown.start("tune:next", None)
    shown.finish("tune:slow", 1)
    eventually(lambda: out.getvalue().count("still tune:next") >= 2)
    shown.close()
    assert "still tune:slow" not in out.getvalue().partition("done  tune:slow")[2]
