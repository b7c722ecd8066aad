"""`check` and `diff` as functions. The command gives the verdict."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Union

from ._binary import CommandError, find_binary
from ._results import CheckResult, ConfigDifference, DiffResult, Finding, TensorDifference
from ._spool import Spool, with_mixtrals_names, write_config

_Path = Union[str, os.PathLike[str]]
_Words = Union[str, Iterable[str]]
_MOST_NAMES = 12


def check(path: _Path, *, strict: bool = False, like: _Path | None = None) -> CheckResult:
    """Asks whether a checkpoint can be loaded and resumed. The options are the command's flags."""
    with tempfile.TemporaryDirectory(prefix="reshardcheck-") as scratch:
        report, text = _run("check", {"strict": strict, "like": like}, [path], Path(scratch))
    findings = tuple(
        Finding(
            it["kind"], it["severity"], it["message"], it["advice"], tuple(it["files"]), tuple(it["tensors"])
        )
        for it in report.get("findings", [])
    )
    return CheckResult(report.get("sound", False), report.get("verdict", "not_sound"), findings, report, text)


def diff(
    a: Any,
    b: Any,
    *,
    model: bool = False,
    allow_cast: bool = False,
    config: Any = None,
    adapter: _Path | None = None,
    convention: str | None = None,
    optimizer: bool = False,
    filter: _Words | None = None,
    exclude: _Words | None = None,
    strip_prefix: _Words | None = None,
    rename: _Words | Mapping[str, str] | None = None,
    scratch: _Path | None = None,
) -> DiffResult:
    """Compares B with A, which is taken as right. The options are the flags of `reshardcheck diff`.

    A side is a path, a module, a state dict, or an iterable of names and tensors or of buckets of them.
    A side that is in memory passes through a temporary folder in `scratch`. `config` is a path, a mapping
    or a config of transformers. With DTensors, every rank must make the call.
    """
    with tempfile.TemporaryDirectory(prefix="reshardcheck-", dir=scratch) as name:
        folder = Path(name).absolute()
        if model and "mixtral" in map(_model_type, (a, b, config)):
            a, b = (with_mixtrals_names(side) if _is_stream(side) else side for side in (a, b))
        sides = [_Side.of(a, folder / "A"), _Side.of(b, folder / "B")]
        if config is not None and not isinstance(config, (str, os.PathLike)):
            write_config(folder, config)
            config = folder / "config.json"
        unsent = sides[0].buffers_lacking_in(sides[1]) + sides[1].buffers_lacking_in(sides[0])
        flags = {
            "model": model,
            "allow-cast": allow_cast,
            "config": config,
            "adapter": adapter,
            "convention": convention,
            "optimizer": optimizer,
            "filter": filter,
            "exclude": [*each_value(exclude), *(re.sub(r"[][*?{}]", r"[\g<0>]", name) for name in unsent)],
            "strip-prefix": strip_prefix,
            "rename": [f"{old}={new}" for old, new in rename.items()]
            if isinstance(rename, Mapping)
            else rename,
        }
        empty = [label for label, side in zip("AB", sides) if side.names == set()]
        if empty:
            report: dict[str, Any] = {}
            text = f"{empty[0]} has no tensors; a stream can be read only once"
        else:
            report, text = _run("diff", flags, [side.path for side in sides], folder)
    text = text.replace(f"{folder}{os.sep}", "")
    return _diff_result(report, text, sides[0].repeated + sides[1].repeated, unsent)


def assert_same_model(expected: Any, actual: Any, **options: Any) -> None:
    """Raises AssertionError unless the two are one model. It takes the sides and options of `diff`."""
    __tracebackhide__ = True
    result = diff(expected, actual, model=True, **options)
    if not result.equal:
        lost = f"\nnever sent: {_some_names(result.only_in_a)}" if result.only_in_a else ""
        raise AssertionError(f"B is not the model that A is\n{result}{lost}")


@dataclass
class _Side:
    path: _Path
    # The names of a side that was in memory.
    names: set[str] | None = None
    repeated: list[str] = field(default_factory=list)
    buffers: list[str] = field(default_factory=list)
    is_stream: bool = False

    @classmethod
    def of(cls, source: Any, folder: Path) -> _Side:
        if isinstance(source, (str, os.PathLike)):
            return cls(source)
        folder.mkdir()
        spool = Spool(folder)
        spool.fill(source)
        side = cls(folder, set(spool.file_numbers), spool.repeated)
        side.is_stream = _is_stream(source)
        if hasattr(source, "named_buffers"):
            side.buffers = [name for name, _ in source.named_buffers() if name in spool.file_numbers]
        # DistributedDataParallel keeps the model, and so its config, in `module`.
        for holder in (getattr(source, "module", None), source):
            config = getattr(holder, "config", None)
            if hasattr(config, "to_dict"):
                write_config(folder, config)
        return side

    def buffers_lacking_in(self, other: _Side) -> list[str]:
        """Some trainers sync only parameters. A stream that has any of the buffers must have them all."""
        if not other.is_stream or other.names is None:
            return []
        kinds = {name.rpartition(".")[2] for name in other.names}
        return [name for name in self.buffers if name.rpartition(".")[2] not in kinds]


def _is_stream(source: Any) -> bool:
    return not hasattr(source, "state_dict") and not isinstance(source, (Mapping, str, os.PathLike))


def _model_type(source: Any) -> object:
    """The `model_type` of a module, a config, or the path of a config or a model, if it shows one."""
    if isinstance(source, (str, os.PathLike)):
        file = Path(source, "config.json") if Path(source).is_dir() else Path(source)
        # The command reports a config that cannot be read.
        with suppress(OSError, ValueError):
            source = json.loads(file.read_bytes()) if file.suffix == ".json" else None
    config = getattr(getattr(source, "module", source), "config", source)
    return config.get("model_type") if isinstance(config, Mapping) else getattr(config, "model_type", None)


def _diff_result(report: dict[str, Any], text: str, repeated: list[str], unsent: list[str]) -> DiffResult:
    if unsent:
        text += f"\nbuffers that were not sent, and so not compared: {_some_names(unsent)}"
    if repeated:
        text += f"\nsent twice: {_some_names(repeated)}"
    config = report.get("config")
    return DiffResult(
        equal=report.get("equal", False) and not repeated,
        equal_tensors=report.get("equal_tensors", 0),
        different=tuple(
            TensorDifference(it["name"], it["message"], tuple(it["diagnosis"]))
            for it in report.get("different", [])
        ),
        only_in_a=tuple(report.get("only_in_a", [])),
        only_in_b=tuple(report.get("only_in_b", [])),
        config_differences=config
        and tuple(
            ConfigDifference(it["field"], it["a"]["value"], it["b"]["value"]) for it in config["different"]
        ),
        sent_twice=tuple(repeated),
        buffers_not_sent=tuple(unsent),
        json=report,
        text=text,
    )


def _some_names(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _MOST_NAMES} more" if len(listed) > _MOST_NAMES else ""
    return ", ".join(listed[:_MOST_NAMES]) + more


def each_value(values: Any) -> list[Any]:
    """The values of an option that takes none, one or a list."""
    if values is None:
        return []
    if isinstance(values, (str, os.PathLike)):
        return [os.fspath(values)]
    return [os.fspath(value) for value in values]


def _run(command: str, flags: dict[str, Any], paths: list[_Path], folder: Path) -> tuple[dict[str, Any], str]:
    """Returns the command's JSON and all that it printed. There is no JSON for a damaged checkpoint."""
    report = folder / "report.json"
    line = [find_binary(), command, f"--json-to={report}"]
    for flag, value in flags.items():
        if isinstance(value, bool):
            line += [f"--{flag}"] if value else []
        else:
            line += [f"--{flag}={item}" for item in each_value(value)]
    # An architecture that is not built in is described by the transformers of the caller.
    environment = {"RESHARDCHECK_PYTHON": sys.executable, **os.environ, "NO_COLOR": "1"}
    done = subprocess.run(
        [*line, "--", *each_value(paths)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=environment,
        check=False,
    )
    text = done.stdout.strip()
    if done.returncode not in (0, 1):
        raise CommandError(text or f"reshardcheck {command} ended with status {done.returncode}")
    return json.loads(report.read_text(encoding="utf-8")) if report.exists() else {}, text
