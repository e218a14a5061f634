"""config.batch, config.no-mutation and config.presets: how a library builds its agents."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces

from rlconform.crashes import declined, raise_if_own
from rlconform.errors import describe_exception
from rlconform.findings import Finding
from rlconform.spec import algorithms_with
from rlconform.subject import Builds, Recipe, Unsupported, settings_lent
from rlconform.trials.inputs import FirstLayerInputs
from rlconform.trials.runs import LedgerRun
from rlconform.trials.trial import Subject, trial

_ROWS = 6
_ROLLOUT = 24
_BUILDERS_ROLLOUT = 128  # a multiple of the usual minibatches, which a recipe does not set
_LONGEST_ROLLOUT = 20_000  # of a preset


@trial("config.batch", algorithms_with("observations"))
def batch(subject: Subject) -> Iterator[Finding]:
    findings = list(_configured_sizes(subject))
    if hasattr(subject.adapter, "build"):
        findings += _builder_rules(subject)
    if not findings:
        raise Unsupported("the adapter passes on no batch size")
    yield from _summed_up("config.batch", findings)


def _summed_up(clause: str, findings: list[Finding]) -> Iterator[Finding]:
    """Each failure and, unless some part went unseen, one pass that lists everything that held."""
    yield from (finding for finding in findings if finding.verdict != "pass")
    if any(finding.verdict == "unchecked" for finding in findings):
        return
    if held := [finding.message for finding in findings if finding.verdict == "pass"]:
        yield Finding(clause, "pass", "; ".join(held))


def _configured_sizes(subject: Subject) -> Iterator[Finding]:
    options = {"batch_size": _ROWS, "rollout_steps": _ROLLOUT}
    try:
        run = LedgerRun(subject, {**options, "num_envs": 2} if subject.has("rollouts") else options)
    except Unsupported:
        run = LedgerRun(subject, options)
    with FirstLayerInputs() as inputs:
        run.learn_rounds(1, most_steps=4 * _ROLLOUT).require_training()
    if "batch_size" in run.read:
        yield from _rows_per_step(inputs, "batch_size")
    if subject.has("rollouts") and "rollout_steps" in run.read:
        yield _steps_per_update(run, "rollout_steps", _ROLLOUT)


def _rows_per_step(inputs: FirstLayerInputs, option: str) -> Iterator[Finding]:
    shapes = {rows.shape[:-1] for rows in inputs.seen}
    if any(_ROWS in shape for shape in shapes):
        yield Finding("config.batch", "pass", f"{option}={_ROWS} gave batches of {_ROWS} rows")
        return
    # Acting takes a row or two, and one pass may serve both the observations and the next ones.
    counts = sorted({int(np.prod(shape)) for shape in shapes} - {1, 2})
    if counts and counts != [2 * _ROWS]:
        seen = " or ".join(map(str, counts))
        yield Finding("config.batch", "fail", f"{option}={_ROWS} gave batches of {seen} rows")
    elif not counts:
        yield Finding("config.batch", "unchecked", "no batch was seen entering a linear layer")
    else:
        yield Finding("config.batch", "unchecked", f"{option}={_ROWS} gave passes of twice as many rows")


def _steps_per_update(run: LedgerRun, option: str, requested: int) -> Finding:
    collected, envs = run.steps[0].clock, len(run.training_envs)
    message = f"{option}={requested} collected {collected} steps from {envs} environment(s) before an update"
    # Collecting whole episodes takes a few steps more, and counting a vector's reset steps a few less.
    if abs(collected - requested) <= requested // 4:
        return Finding("config.batch", "pass", message)
    per_env = envs > 1 and abs(collected - envs * requested) <= requested // 2
    diagnosis = "This matches taking the size per environment." if per_env else ""
    return Finding("config.batch", "fail", message, diagnosis)


def _build(subject: Subject, action_space: spaces.Space | None = None, **request: Any) -> LedgerRun:
    builder = cast(Builds, subject.adapter)
    return LedgerRun(
        subject,
        {"num_envs": request.get("num_envs", 1)},
        action_space=action_space,
        build=lambda make_env, config: builder.build(
            make_env, Recipe(**{"algorithm": subject.algorithm, "dataset": config.dataset, **request})
        ),
    )


def _builder_rules(subject: Subject) -> Iterator[Finding]:
    on_policy = subject.has("rollouts")
    size: dict[str, Any] = (
        {"batch_size": _BUILDERS_ROLLOUT, "num_envs": 2} if on_policy else {"batch_size": _ROWS}
    )
    try:
        run = _build(subject, **size)
    except Unsupported:
        return
    with FirstLayerInputs() as inputs:
        run.learn_until_stepped(4 * _BUILDERS_ROLLOUT).require_training()
    if on_policy:
        yield _steps_per_update(run, "the builder's batch_size", _BUILDERS_ROLLOUT)
    else:
        yield from _rows_per_step(inputs, "the builder's batch_size")

    mistakes: dict[str, dict[str, Any]] = {
        "a batch size set twice": {**size, "own_batch_size": 8},
        "an unknown algorithm": {"algorithm": "no-such-algorithm"},
    }
    if on_policy:
        mistakes["a batch of 128 steps from 3 environments"] = {**size, "num_envs": 3}
    if subject.has("temperature") and subject.has("continuous"):
        mistakes["SAC on discrete actions"] = {"action_space": spaces.Discrete(3)}
    for mistake, request in mistakes.items():
        try:
            _build(subject, **request)
        except Unsupported:
            continue
        except Exception as error:
            raise_if_own(error)
            # These are what Python says when nobody checked.
            if isinstance(error, LookupError | AttributeError | ArithmeticError) or not str(error):
                yield Finding(
                    "config.batch", "fail", f"{mistake} gave no clear error: {describe_exception(error)}"
                )
            else:
                yield Finding("config.batch", "pass", f"{mistake} is refused")
        else:
            yield Finding("config.batch", "fail", f"{mistake} was accepted without an error")


@trial("config.presets", algorithms_with("observations"))
def presets(subject: Subject) -> Iterator[Finding]:
    subject.require("presets", "build")
    names = cast(Builds, subject.adapter).presets.get(subject.algorithm, ())
    if not names:
        raise Unsupported(f"the library ships no preset for {subject.algorithm}")
    yield from _summed_up("config.presets", [_try_preset(subject, name) for name in names])


def _try_preset(subject: Subject, name: str) -> Finding:
    stage = "building"
    try:
        run = _build(subject, preset=name)
        stage = "training"
        run.learn_until_stepped(_LONGEST_ROLLOUT)
    except Unsupported as reason:
        return declined("config.presets", reason)
    except Exception as error:
        raise_if_own(error)
        return Finding(
            "config.presets", "fail", f"{stage} the preset {name!r} raised {describe_exception(error)}"
        )
    weights = [stepped for step in run.steps for stepped in step.tensors]
    if not all(stepped.after.isfinite().all() for stepped in weights):
        return Finding("config.presets", "fail", f"the first update of the preset {name!r} gave NaN weights")
    if all(torch.equal(stepped.before, stepped.after) for stepped in weights):
        message = f"the preset {name!r} changed no weight in {len(run.entries)} steps"
        return Finding("config.presets", "fail", message)
    return Finding("config.presets", "pass", f"{name!r} builds and trains")


@trial("config.no-mutation", algorithms_with("observations"))
def no_mutation(subject: Subject) -> Iterator[Finding]:
    run = LedgerRun(subject)
    if not settings_lent(run.config):
        raise Unsupported("the adapter hands its library no settings through `config.lend`")
    run.learn_rounds(1).require_training()
    lent = settings_lent(run.config)
    if changes := [change for name, before, now in lent for change in _changes(name, before, now)]:
        diagnosis = "This matches keeping the caller's object where a copy was meant."
        yield from (Finding("config.no-mutation", "fail", change, diagnosis) for change in changes)
    else:
        names = ", ".join(dict.fromkeys(name for name, _, _ in lent))
        yield Finding("config.no-mutation", "pass", f"building and training left {names} unchanged")


def _changes(path: str, before: Any, now: Any) -> Iterator[str]:
    if dataclasses.is_dataclass(before) and not isinstance(before, type) and type(now) is type(before):
        for field in dataclasses.fields(before):
            yield from _changes(f"{path}.{field.name}", getattr(before, field.name), getattr(now, field.name))
    elif isinstance(before, Mapping) and isinstance(now, Mapping):
        yield from (f"{path} gained {key!r}: {now[key]!r}" for key in now if key not in before)
        yield from (f"{path} lost {key!r}" for key in before if key not in now)
        for key in before.keys() & now.keys():
            yield from _changes(f"{path}[{key!r}]", before[key], now[key])
    elif isinstance(before, list | tuple) and isinstance(now, list | tuple) and len(before) == len(now):
        for index, pair in enumerate(zip(before, now, strict=True)):
            yield from _changes(f"{path}[{index}]", *pair)
    elif not _same(before, now):
        yield f"{path} went from {before!r} to {now!r}"


def _same(before: Any, now: Any) -> bool:
    if isinstance(before, np.ndarray | torch.Tensor):
        return np.array_equal(before, now)
    if isinstance(before, bool | int | float | str | set | list | tuple | type | None):
        return before is now or before == now
    # A network, an environment or a noise process is lent to be used, and using it changes it.
    return type(before) is type(now)
