"""Helpers for tests: `assert_same_model(model, weights)`, and `test_reshard = conformance(reshard)`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._commands import assert_same_model

if TYPE_CHECKING:
    from ._conformance import conformance

__all__ = ["assert_same_model", "conformance"]


def __getattr__(name: str) -> Any:
    """Only `conformance` needs pytest, so it is imported when it is asked for."""
    if name != "conformance":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._conformance import conformance

    return conformance
