"""What `check` and `diff` return."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Finding:
    """One error or warning of `check`."""

    kind: str
    severity: str
    message: str
    advice: str
    files: tuple[str, ...]
    tensors: tuple[str, ...]


@dataclass(frozen=True)
class CheckResult:
    """The result of `check`. It is true if `sound` is, and prints as the command does."""

    sound: bool
    # "sound", "partly_checked" or "not_sound".
    verdict: str
    findings: tuple[Finding, ...]
    # All that `check --json` prints.
    json: dict[str, Any] = field(repr=False)
    text: str = field(repr=False)

    def __bool__(self) -> bool:
        return self.sound

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class TensorDifference:
    """A tensor that both sides have, and that differs."""

    name: str
    message: str
    diagnosis: tuple[str, ...]


@dataclass(frozen=True)
class ConfigDifference:
    """A field that changes what the model computes, with the value that each side has for it."""

    field: str
    a: Any
    b: Any


@dataclass(frozen=True)
class DiffResult:
    """The result of `diff`. It is true if `equal` is, and prints as the command does."""

    equal: bool
    equal_tensors: int
    different: tuple[TensorDifference, ...]
    only_in_a: tuple[str, ...]
    only_in_b: tuple[str, ...]
    # None if the configs were not compared.
    config_differences: tuple[ConfigDifference, ...] | None
    # The names that a stream gave more than once.
    sent_twice: tuple[str, ...]
    # The module's buffers that a stream left out. They are not compared.
    buffers_not_sent: tuple[str, ...]
    # All that `diff --json` prints. It is empty if a side is damaged.
    json: dict[str, Any] = field(repr=False)
    text: str = field(repr=False)

    def __bool__(self) -> bool:
        return self.equal

    def __str__(self) -> str:
        return self.text
