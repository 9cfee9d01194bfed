"""The zoo exercise: train on a CSV file of numbers whose last column is the label."""

import argparse
import csv
import re
import sys
from pathlib import Path

import numpy as np

import softmax_ext as sx

# A comment has a space after its #, unlike a spreadsheet's #DIV/0! or #N/A.
COMMENT_OR_EMPTY = re.compile(r'\s*"?#+\s|[\s,;|"#]*$')


def number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan


def has_header(table: np.ndarray) -> bool:
    """Whether the first row names the columns: in words, as 0, 1, 2..., or as years and such."""
    first, steps = table[0], np.diff(table[0, :-1])
    if np.isnan(first).all() or (first[0] in (0, 1) and (np.diff(first) == 1).all()):
        return True
    return len(steps) > 0 and (steps > 0).all() and first[-1] not in table[1:, -1]


def read_cells(path: Path) -> tuple[list[int], np.ndarray]:
    """The line number of each row, and its cells as text."""
    text = enumerate(path.read_text("utf-8-sig").splitlines(), 1)
    lines = {n: line.strip(" ") for n, line in text if not COMMENT_OR_EMPTY.match(line)}
    if len(lines) < 2:
        raise ValueError("it has fewer than two rows")
    last = max(lines)  # the likeliest to be data
    try:
        separator = csv.Sniffer().sniff(lines[last], delimiters=",;\t| ").delimiter
    except csv.Error:
        raise ValueError(f"line {last} has no commas, semicolons, tabs or spaces") from None
    rows = list(csv.reader(lines.values(), delimiter=separator, skipinitialspace=True))
    for n, row in zip(lines, rows, strict=False):
        if len(row) != len(rows[-1]):
            raise ValueError(f"line {n} has {len(row)} cells, but line {last} has {len(rows[-1])}")
    cells = np.array(rows, object)
    filled = (cells != "").any(axis=0)
    if not filled.all():
        print(f"Left out the empty columns {np.flatnonzero(~filled) + 1}.")
    return list(lines), cells[:, filled]


def read_table(path: Path, header: bool | None) -> np.ndarray:
    line_numbers, cells = read_cells(path)
    table = np.array([[number(cell) for cell in row] for row in cells])
    if header is None:
        header = has_header(table)
    if header:
        if not cells[0, 0]:
            raise ValueError("its first column has no name. If it holds row numbers, remove it.")
        print(f"Took line {line_numbers[0]} as a header. If it is data, pass --no-header.")
        line_numbers, cells, table = line_numbers[1:], cells[1:], table[1:]
    if not np.isfinite(table).all():
        i, j = np.argwhere(~np.isfinite(table))[0]
        raise ValueError(f"line {line_numbers[i]} holds {cells[i, j]!r}, which is not a number")
    return table


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", type=Path, help="the UCI Zoo table without its names, or any like it")
parser.add_argument(
    "--header", action=argparse.BooleanOptionalAction, help="whether the first row names columns"
)
arguments = parser.parse_args()

try:
    table = read_table(arguments.csv, arguments.header)
    X, y = table[:, :-1], table[:, -1]
    print(f"Read {len(X)} rows, {X.shape[1]} feature columns and {len(set(y))} classes.")
    model = sx.SoftmaxSGD(learning_rate=0.1, epochs=2001, batch_size=None).fit(X, y)
except UnicodeError:
    sys.exit(f"Cannot use {arguments.csv}: it is not UTF-8 text. Save it as CSV in UTF-8.")
except (OSError, ValueError, csv.Error) as error:
    sys.exit(f"Cannot use {arguments.csv}: {error}")

for step in range(0, 2001, 200):
    loss, accuracy = model.history_["loss"][step], model.history_["accuracy"][step]
    print(f"step {step:4}  loss {loss:.6f}  accuracy {accuracy:.1%}")

for predicted, label in zip(model.predict(X), y, strict=True):
    print(f"predicted {predicted:g}  label {label:g}{'' if predicted == label else '  wrong'}")
