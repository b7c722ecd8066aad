"""The pytest plugin. It marks each case with its suite and features, and fails a run that checked nothing."""

from __future__ import annotations

from typing import Any

import pytest

from ._binary import CommandError
from ._judge_client import ListedCase, stop_clients

# A case of the user's may carry any label, and as marks these would change how its test runs.
_MARKS_THAT_ACT = {"filterwarnings", "parametrize", "skip", "skipif", "timeout", "usefixtures", "xfail"}
_REGISTERED = pytest.StashKey[set[str]]()
# An item's keywords are in its reports, which pytest-xdist sends to the process that decides the exit status.
_CASE_KEYWORD = "reshardcheck-case"


class _CheckedNothing:
    """Fails the session if every case that one `conformance` test ran was unsupported."""

    def __init__(self) -> None:
        self._first_reasons: dict[str, str] = {}
        self._tests_that_checked: set[str] = set()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # A skip before the call is the user's own `skipif` or fixture, and no verdict.
        if report.when != "call" or _CASE_KEYWORD not in report.keywords:
            return
        path, _, name = report.nodeid.partition("::")
        test = f"{path}::{name.partition('[')[0]}"
        if report.skipped and isinstance(report.longrepr, tuple):
            self._first_reasons.setdefault(test, report.longrepr[2].removeprefix("Skipped: "))
        else:
            self._tests_that_checked.add(test)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._messages() and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for message in self._messages():
            terminalreporter.write_line(message, red=True, bold=True)

    def _messages(self) -> list[str]:
        return [
            f"FAILED {test}: every case was skipped, so nothing was checked ({reason})"
            for test, reason in self._first_reasons.items()
            if test not in self._tests_that_checked
        ]


def pytest_configure(config: pytest.Config) -> None:
    is_xdist_worker = hasattr(config, "workerinput")
    if not is_xdist_worker:
        config.pluginmanager.register(_CheckedNothing())


def pytest_itemcollected(item: pytest.Item) -> None:
    callspec = getattr(item, "callspec", None)
    case = callspec and callspec.params.get("case")
    if not isinstance(case, ListedCase):
        return
    item.keywords[_CASE_KEYWORD] = True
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
        stop_clients()
    except CommandError as error:
        pytest.exit(str(error), pytest.ExitCode.INTERRUPTED)
