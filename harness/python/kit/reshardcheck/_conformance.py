"""Runs the corpus as pytest tests: `test_reshard = conformance(reshard)`."""

from __future__ import annotations

import bdb
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, Union

import pytest

from ._backend import is_plain_function
from ._binary import CommandError
from ._commands import each_value
from ._errors import Unsupported
from ._job import Job
from ._judge_client import CaseResult, JudgeClient, ListedCase
from ._pipes import Message
from ._replies import reply_to

_Path = Union[str, os.PathLike[str]]
_Words = Union[str, Iterable[str]]


def conformance(
    reshard: Callable[[Job], object],
    *,
    suite: _Words | None = None,
    filter: _Words | None = None,
    exclude: _Words | None = None,
    features: _Words | None = None,
    without: _Words | None = None,
    quick: bool = False,
    cases: _Path | Iterable[_Path] | None = None,
    baseline: _Path | None = None,
    keep: _Path | None = None,
    scratch: _Path | None = None,
    source_format: str | None = None,
    output_format: str | None = None,
    target_convention: str | None = None,
    cast: str | None = None,
    rename: _Words | Mapping[str, str] | None = None,
    nest: str | None = None,
    cast_only: _Words | None = None,
    cast_except: _Words | None = None,
    add_file: _Path | Iterable[_Path] | None = None,
    source_at: _Path | None = None,
    output_at: _Path | None = None,
) -> Callable[..., None]:
    """Returns a test with one item for each case. Give it a name that pytest collects.

    Each option is the flag of `reshardcheck run` with that name, and `features` is `--with`. Where a flag
    can be repeated, its option also takes a list.
    `reshard` is called in pytest's own process, with no time limit.
    """
    __tracebackhide__ = True
    if not callable(reshard) or not is_plain_function(reshard):
        raise TypeError("conformance() takes a function `reshard(job)`: not async, and without yield")
    if isinstance(rename, Mapping):
        rename = [f"{pattern}={text}" for pattern, text in rename.items()]
    options = {
        "suite": suite,
        "filter": filter,
        "exclude": exclude,
        "with": features,
        "without": without,
        "cases": cases,
        "baseline": baseline,
        "keep": keep,
        "scratch": scratch,
        "source-format": source_format,
        "output-format": output_format,
        "target-convention": target_convention,
        "cast": cast,
        "rename": rename,
        "nest": nest,
        "cast-only": cast_only,
        "cast-except": cast_except,
        "add-file": add_file,
        "source-at": source_at,
        "output-at": output_at,
    }
    arguments = [f"--{flag}={value}" for flag, values in options.items() for value in each_value(values)]
    if quick:
        arguments.append("--quick")
    if os.environ.get("RESHARDCHECK_UPDATE_BASELINE") == "1":
        arguments.append("--update-baseline")
    if "PYTEST_XDIST_WORKER" in os.environ:
        arguments.append("--one-of-several")
    client = JudgeClient(arguments)
    listing = _or_fail(client.start)
    for warning in listing.warnings:
        warnings.warn(warning, stacklevel=2)

    @pytest.mark.parametrize("case", [_parameter(case) for case in listing.cases])
    def test(case: ListedCase, request: pytest.FixtureRequest) -> None:
        __tracebackhide__ = True
        calls = _Calls(reshard)
        result = _or_fail(lambda: client.judge(case.id, calls.serve))
        _conclude(result, calls.errors.get(case.id), request.node)

    return test


class _KnownFailure(Exception):
    """The failure that the baseline lists. Any other exception must still fail the test."""


class _Calls:
    """The calls of the backend for one test, and what it raised for each case."""

    def __init__(self, reshard: Callable[[Job], object]) -> None:
        self._reshard = reshard
        self.errors: dict[str, BaseException] = {}

    def serve(self, case_id: str, job: Job) -> Message:
        __tracebackhide__ = True
        try:
            self._reshard(job)
            job._save()
        except (KeyboardInterrupt, bdb.BdbQuit, pytest.exit.Exception):
            raise
        except pytest.skip.Exception as skipped:
            return reply_to(Unsupported(skipped.msg), job)
        except BaseException as error:
            self.errors[case_id] = error
            return reply_to(error, job)
        return {"status": "done"}


def _parameter(case: ListedCase) -> Any:
    if case.known_failure is None:
        return pytest.param(case, id=case.id)
    reason = f"the baseline says {case.known_failure}"
    return pytest.param(
        case, id=case.id, marks=pytest.mark.xfail(reason=reason, raises=_KnownFailure, strict=True)
    )


def _or_fail(ask: Callable[[], Any]) -> Any:
    """Returns the command's answer, or fails the test with the command's message."""
    __tracebackhide__ = True
    try:
        return ask()
    except CommandError as error:
        _fail(str(error))


def _fail(text: str) -> NoReturn:
    """Shows the text alone. This frame is not hidden, or pytest would add a note that all of them are."""
    raise pytest.fail.Exception(text, pytrace=False) from None


def _conclude(result: CaseResult, error: BaseException | None, item: pytest.Item) -> None:
    __tracebackhide__ = True
    # pytest fails an unexpected pass itself, since the mark is strict.
    if result.status in ("passed", "unexpected_pass"):
        return
    if result.status == "unsupported":
        pytest.skip(result.text)
    if result.status == "known_failure":
        raise _KnownFailure(result.text)
    if result.status == "recorded":
        pytest.xfail(result.text)
    if result.status == "raised" and error is not None:
        # The backend's own exception, so that the traceback and --pdb lead into its code.
        item.add_report_section("call", "reshardcheck", result.text)
        raise error
    _fail(result.text)
