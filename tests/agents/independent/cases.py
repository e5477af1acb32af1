"""The one fault or oddity, if any, that is enabled in this process."""

import json
from pathlib import Path

_CASES = json.loads(Path(__file__).with_name("cases.json").read_bytes())
FAULTS: list[str] = [case["name"] for case in _CASES["faults"]]
ODDITIES: list[str] = [case["name"] for case in _CASES["oddities"]]

_selected: str | None = None


def select(name: str | None) -> None:
    """Enable the case `name` for the rest of the process."""
    global _selected
    _selected = name


def fault(name: str) -> bool:
    """Return whether the fault `name` is enabled."""
    assert name in FAULTS, name
    return name == _selected


def oddity(name: str) -> bool:
    """Return whether the legal variation `name` is enabled."""
    assert name in ODDITIES, name
    return name == _selected
