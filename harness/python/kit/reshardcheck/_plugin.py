"""The pytest plugin. It marks each case with its suite and features, and ends the hosts."""

from __future__ import annotations

import pytest

from ._binary import HostError
from ._host import ListedCase, stop_hosts

# A case of the user's may carry any label, and as marks these would change how its test runs.
_MARKS_THAT_ACT = {"filterwarnings", "parametrize", "skip", "skipif", "timeout", "usefixtures", "xfail"}
_REGISTERED = pytest.StashKey[set[str]]()


def pytest_itemcollected(item: pytest.Item) -> None:
    callspec = getattr(item, "callspec", None)
    case = callspec and callspec.params.get("case")
    if not isinstance(case, ListedCase):
        return
    item.extra_keyword_matches.update(case.labels)
    registered = item.config.stash.setdefault(_REGISTERED, set())
    for label in filter(_can_be_a_mark, case.labels):
        if label not in registered:
            registered.add(label)
            item.config.addinivalue_line("markers", f"{label}: a suite or feature of reshardcheck's cases")
        item.add_marker(label)


def _can_be_a_mark(label: str) -> bool:
    return label.isidentifier() and not label.startswith("_") and label not in _MARKS_THAT_ACT


def pytest_sessionfinish() -> None:
    try:
        stop_hosts()
    except HostError as error:
        pytest.exit(str(error), pytest.ExitCode.INTERRUPTED)
