"""Logged experience for offline learning: arrays, an .npz file, a local Minari dataset, or generated.

`SPELLINGS` has the names of the fields. Any numeric type works, and rewards and flags may be `(N,)` or
`(N, 1)`. `done` can stand in for one of the two flags, but alone it is ambiguous and is refused. A Minari
dataset is given by its name or folder, and nothing is downloaded. `generate` logs a new dataset.
"""

import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from rlreference.buffers import Transitions, stack

Source = Mapping[str, Any] | str | os.PathLike[str]

SPELLINGS = {
    "obs": ("obs", "observation", "observations", "state", "states"),
    "action": ("action", "actions"),
    "reward": ("reward", "rewards"),
    "next_obs": ("next_obs", "next_observation", "next_observations", "next_state", "next_states"),
    "terminated": ("terminated", "terminal", "terminals", "terminations"),
    "truncated": ("truncated", "timeout", "timeouts", "truncations"),
    "done": ("done", "dones"),
}


def load(source: Source, observation_space: Space, action_space: Space) -> Transitions[np.ndarray]:
    """Checked rows, with actions in the environment's units. An error names the field and the row."""
    fields = _recognise(source if isinstance(source, Mapping) else _read(source, observation_space))
    obs_dims = spaces.flatdim(observation_space)
    action_dims = 1 if isinstance(action_space, spaces.Discrete) else spaces.flatdim(action_space)
    widths = {"obs": obs_dims, "next_obs": obs_dims, "action": action_dims}
    columns = {name: _numbers(label, values, widths.get(name, 1)) for name, (label, values) in fields.items()}

    rows = len(columns["obs"])
    for name, column in columns.items():
        label = fields[name][0]
        if len(column) != rows:
            raise ValueError(
                f"dataset field {label!r} has {len(column)} rows and {fields['obs'][0]!r} has {rows}, "
                f"so row {min(len(column), rows)} is incomplete"
            )
        _require(np.isfinite(column), label, column, "is not finite")
        if name in ("terminated", "truncated", "done"):
            _require((column == 0) | (column == 1), label, column, "is neither true nor false")
    action = columns["action"]
    _require(_inside(action, action_space), fields["action"][0], action, f"is outside {action_space}")

    # `done` with one of the two causes implies the other.
    flags = {name: columns[name][:, 0] == 1 for name in columns.keys() & {"terminated", "truncated", "done"}}
    terminated = flags["terminated"] if "terminated" in flags else flags["done"] & ~flags["truncated"]
    truncated = flags["truncated"] if "truncated" in flags else flags["done"] & ~terminated
    return Transitions(
        columns["obs"], action, columns["reward"][:, 0], columns["next_obs"], terminated, truncated
    )


def generate(
    env: gymnasium.Env, steps: int, seed: int = 0, policy: Callable[[Any], Any] | None = None
) -> dict[str, np.ndarray]:
    """Log `steps` steps of `policy`, or of uniformly random actions. `np.savez(path, **data)` stores them."""
    env.action_space.seed(seed + 1)  # the bare seed would repeat the environment's own random numbers
    obs, _ = env.reset(seed=seed)
    rows = []
    for _ in range(steps):
        action = policy(obs) if policy else env.action_space.sample()
        before = np.array(spaces.flatten(env.observation_space, obs))
        obs, reward, terminated, truncated, _ = env.step(action)
        after = spaces.flatten(env.observation_space, obs)
        rows.append(Transitions(*map(np.array, (before, action, reward, after, terminated, truncated))))
        if terminated or truncated:
            obs, _ = env.reset()
    return vars(stack(rows))


def _read(source: str | os.PathLike[str], observation_space: Space) -> Mapping[str, Any]:
    path = Path(source).expanduser()
    if not path.is_file() and path.suffix.lower() != ".npz":
        return _read_minari(path, observation_space)
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path} is not a whole .npz file; write one with numpy.savez")
    known = {spelling for spellings in SPELLINGS.values() for spelling in spellings}
    with np.load(path, allow_pickle=False) as archive:
        try:
            return {name: archive[name] if name.lower() in known else None for name in archive}
        except (ValueError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} must hold plain arrays of numbers: {error}") from error


def _read_minari(path: Path, observation_space: Space) -> Mapping[str, Any]:
    try:
        import minari
    except ImportError as error:
        raise ImportError(
            f"{path} is no .npz file, and a Minari dataset needs: pip install 'rlconform[minari]'"
        ) from error
    try:
        if path.is_dir():
            dataset = minari.MinariDataset(path / "data" if (path / "data").is_dir() else path)
        else:
            dataset = minari.load_dataset(path.as_posix(), download=False)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{path} is neither an .npz file nor a local Minari dataset") from error
    except ValueError as error:
        raise ValueError(f"Minari cannot read {path}: {error}") from error

    episodes = []
    for episode in dataset.iterate_episodes():
        # An episode has one more observation than it has steps.
        seen = [_row(episode.observations, step) for step in range(len(episode) + 1)]
        obs = np.stack([np.asarray(spaces.flatten(observation_space, row)) for row in seen])
        episodes.append(
            (obs[:-1], episode.actions, episode.rewards, obs[1:], episode.terminations, episode.truncations)
        )
    if not episodes:
        raise ValueError(f"the Minari dataset {path} has no episodes")
    return vars(Transitions(*map(np.concatenate, zip(*episodes, strict=True))))


def _row(column: Any, index: int) -> Any:
    if isinstance(column, dict):
        return {key: _row(part, index) for key, part in column.items()}
    return tuple(_row(part, index) for part in column) if isinstance(column, tuple) else column[index]


def _recognise(source: Mapping[str, Any]) -> dict[str, tuple[str, Any]]:
    """Each field under its standard name, with the name that the user gave it."""
    fields = {}
    for name, spellings in SPELLINGS.items():
        labels = [label for label in source if str(label).lower() in spellings]
        if any(not np.array_equal(source[labels[0]], source[label]) for label in labels[1:]):
            raise ValueError(f"dataset fields {' and '.join(map(repr, labels))} mean the same, but differ")
        if labels:
            fields[name] = labels[0], source[labels[0]]

    causes = {"terminated", "truncated"}
    if "done" in fields and not causes & fields.keys():
        raise ValueError(
            f"dataset field {fields['done'][0]!r} is ambiguous alone: a termination ends the return "
            "and a time limit does not. Add 'terminations' or 'truncations'"
        )
    optional = causes | {"done"} if "done" in fields else {"done"}
    for name, spellings in SPELLINGS.items():
        if name not in fields and name not in optional:
            advice = " If no episode ends that way, give all zeros." if name in causes else ""
            raise ValueError(
                f"the dataset has no {name!r} field (also spelt {', '.join(spellings[1:])}); "
                f"it has: {', '.join(map(str, source)) or 'nothing'}.{advice}"
            )
    return fields


def _numbers(label: str, values: Any, width: int) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):  # too large becomes infinite, which is reported with its row
            column = np.asarray(values, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise ValueError(f"dataset field {label!r} is not an array of numbers: {error}") from error
    if column.ndim == 0 or len(column) == 0:
        raise ValueError(f"dataset field {label!r} has no rows")
    if column[0].size != width:
        raise ValueError(
            f"dataset field {label!r} has shape {column.shape}, but each row needs {width} value(s)"
        )
    return column.reshape(len(column), width)


def _inside(action: np.ndarray, space: Space) -> np.ndarray:
    if isinstance(space, spaces.Discrete):
        return np.isin(action, np.arange(space.n) + space.start)
    assert isinstance(space, spaces.Box), "CRR refuses other spaces before it reads data"
    return (action >= space.low.ravel().astype(np.float32)) & (
        action <= space.high.ravel().astype(np.float32)
    )


def _require(holds: np.ndarray, label: str, column: np.ndarray, complaint: str) -> None:
    bad = np.flatnonzero(~holds.all(1))
    if len(bad):
        value = column[bad[0]][~holds[bad[0]]][0]
        more = f" (and {len(bad) - 1} more rows)" if len(bad) > 1 else ""
        raise ValueError(f"dataset field {label!r}, row {bad[0]}: {value:g} {complaint}{more}")
