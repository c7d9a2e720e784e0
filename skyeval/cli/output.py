"""How commands print data and ask before acting."""

import sys
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import zip_longest

import click
import msgspec
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

_COLUMN_GAP = 3
_LONGEST_WORD = 36  # a trace id fits; unspaced prose may fold

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")


def print_json(data: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(data)))


def printable(text: object) -> str:
    """Users' text, without the control characters that would drive a terminal."""
    return "".join("�" if unicodedata.category(c) == "Cc" and c not in "\n\t" else c for c in str(text))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """In a terminal so narrow that words and ids would break, each row becomes a paragraph."""
    console = Console(width=None if sys.stdout.isatty() else 200)
    heads = [printable(column) for column in columns]
    body = [["" if cell is None else printable(cell) for cell in row] for row in rows]
    by_column = list(zip_longest(heads, *body, fillvalue=""))
    widths = [_unbroken_width(cells) for cells in by_column]
    fits = sum(widths) + _COLUMN_GAP * len(widths) < console.width
    if sys.stdout.isatty() and not fits:
        if title:
            console.print(Text(printable(title), "italic"))
        for row in body:
            pairs = [
                Text.assemble((f"{head}: ", "dim"), cell)
                for head, cell in zip(heads, row, strict=False)
                if cell
            ]
            console.print(Text("  ").join(pairs), end="\n\n")
        return
    table = Table(box=box.SIMPLE_HEAD, title=title and Text(printable(title)), title_justify="left")
    for cells, width in zip(by_column, widths, strict=True):
        table.add_column(Text(cells[0]), overflow="fold", no_wrap=fits and max(map(cell_len, cells)) <= width)
    for row in body:
        table.add_row(*map(Text, row))
    console.print(table)


def _unbroken_width(cells: Iterable[str]) -> int:
    return min(_LONGEST_WORD, max((cell_len(word) for cell in cells for word in cell.split()), default=0))


def local_time(epoch_ms: int) -> str:
    return datetime.fromtimestamp(epoch_ms / 1000, UTC).astimezone().strftime("%Y-%m-%d %H:%M:%S")
