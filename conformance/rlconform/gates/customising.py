"""A shipped preset, changed to fit a user's own task."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from rlconform.errors import UsageError, unknown
from rlconform.gates.presets import OPTIONS, Preset


def customised(
    base: Preset,
    task: str | None,
    steps: int | None,
    episode_steps: int | None,
    options: Sequence[str],
    dataset: Path | None,
) -> Preset:
    """Any change renames the preset, so that its results are never taken for the shipped one's."""
    own_task = task not in (None, base.task)
    if dataset and not base.offline:
        raise UsageError(f"--dataset is for crr; {base.algorithm} collects its own data.")
    if base.offline and own_task and not dataset:
        raise UsageError(f"The suite generates CRR's data for {base.task} only: give --dataset FILE.")
    preset = msgspec.structs.replace(
        base,
        task=task or base.task,
        steps=steps or base.steps,
        episode_steps=episode_steps or (None if own_task else base.episode_steps),
        options=base.options | dict(map(_parse, options)),
        dataset=dataset and str(dataset),
        long=False,
        published=None,
    )
    return base if preset == base else msgspec.structs.replace(preset, name=f"{base.name}-custom")


def _parse(setting: str) -> tuple[str, Any]:
    name, equals, text = (part.strip() for part in setting.partition("="))
    name = name.lower().replace("-", "_")
    if not equals:
        raise UsageError(f"--set takes OPTION=VALUE, such as gamma=0.98, not {setting!r}.")
    if name not in OPTIONS:
        raise unknown("option", name, OPTIONS)
    value = [width.strip() for width in text.strip("[]()").split(",")] if name == "hidden" else text
    try:
        return name, msgspec.convert(value, OPTIONS[name], strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"--set {setting}: {error}.") from None
