"""Users' names and p-values, as they are shown."""

from collections.abc import Iterable

MOST_LISTED = 12


def printable(name: object) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(name))


def listed(names: Iterable[str]) -> str:
    names = list(names)
    rest = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return ", ".join(map(printable, names[:MOST_LISTED])) + rest


def p_value_text(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
