import sys

import pytest

from skyeval.cli.output import print_table

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.mark.parametrize("width", [40, 60, 80, 120])
def test_no_terminal_width_breaks_a_word_or_an_id(monkeypatch, capsys, width):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    reason = "The answer gives the opening hours that the handbook gives. " * 3
    print_table(["Task", "Level", "Reason", "Trace"], [["TaskCompletion", "excellent", reason, TRACE]])
    shown = capsys.readouterr().out
    assert [word for word in ("TaskCompletion", "excellent", "handbook", TRACE) if word not in shown] == []
