"""data.action-scale and data.relabel: the units in which actions leave an agent."""

from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from rlconform.crashes import raise_if_own
from rlconform.findings import Finding
from rlconform.own_errors import theirs
from rlconform.spec import algorithms_with
from rlconform.subject import Unsupported
from rlconform.trials.inputs import FirstLayerInputs
from rlconform.trials.ledger import OBS_WIDTH
from rlconform.trials.runs import LedgerRun, first_difference
from rlconform.trials.trial import Subject, Unseen, trial

# One range narrower than ±1, one wide and off centre, and one wholly negative.
_LOW, _HIGH = np.array([-0.4, 2, -3], np.float32), np.array([0.4, 10, -1], np.float32)
_COMPARED = 32


def _lopsided() -> spaces.Box:
    return spaces.Box(_LOW, _HIGH)


def _in_unit_range(action: np.ndarray) -> np.ndarray:
    return 2 * (action - _LOW) / (_HIGH - _LOW) - 1


@trial("evaluation", algorithms_with("environment", "continuous"), "data.action-scale")
def action_scale(subject: Subject) -> Iterator[Finding]:
    """The recorded runs judge warm-up, training and stored actions. This adds those of `act`."""
    subject.require("act")
    options = {"exploration_noise": 0.0, "train_every": 24, "rollout_steps": 48, "batch_size": 16}
    run = LedgerRun(subject, options, action_space=_lopsided()).learn(48).require_training()
    entries = run.entries[-_COMPARED:]
    if not entries:
        raise Unseen("no environment was stepped")
    taken = np.array([entry.action for entry in entries]).reshape(len(entries), -1)
    greedy = _act(run, np.array([entry.obs for entry in entries]))
    if greedy.shape != (shape := (len(entries), len(_LOW))):
        message = f"`act` must return one action a row, {shape}, not {greedy.shape}"
        yield Finding("data.action-scale", "error", message)
        return
    if not np.isfinite(greedy).all():
        yield Finding("data.action-scale", "error", "`act` returned actions that are not finite")
        return
    # Exploration falls on both sides of the greedy action, or on it; a bound may clip either.
    gap = _in_unit_range(taken.clip(_LOW, _HIGH)) - _in_unit_range(greedy.clip(_LOW, _HIGH))
    for dim in np.flatnonzero((gap > 0.01).all(0) | (gap < -0.01).all(0)).tolist():
        unscaled = abs(greedy[:, dim].mean() - _in_unit_range(taken).mean(0)[dim]) < 0.5
        yield Finding(
            "data.action-scale",
            "fail",
            f"on {_range(dim)}, `act` gave {greedy[:, dim].mean():.3g} on average where training, for the "
            f"same {len(entries)} observations, gave {taken[:, dim].mean():.3g}",
            "This matches evaluating in the policy's own units, −1 to 1." if unscaled else "",
        )
        return
    yield _extremes(run)


def _act(run: LedgerRun, obs: np.ndarray) -> np.ndarray:
    return theirs(np.asarray, run.agent.act(obs), dtype=np.float64)


def _range(dim: int) -> str:
    return f"[{_LOW[dim]:g}, {_HIGH[dim]:g}]"


def _extremes(run: LedgerRun) -> Finding:
    """Huge observations saturate a squashed policy, which must then stand on a bound."""
    obs = 1e9 * np.random.default_rng(run.subject.seed).normal(size=(64, OBS_WIDTH))
    actions = _act(run, obs.astype(np.float32))
    saturated = 0
    for dim, column in enumerate(_in_unit_range(actions).T):
        ends = np.unique(column)
        if len(ends) > 2 or not np.isfinite(ends).all():
            continue
        if (abs(abs(ends) - 1) > 1e-3).any():
            seen = " and ".join(f"{end:.3g}" for end in np.unique(actions[:, dim]))
            twice = np.allclose(abs(ends), np.tanh(1), atol=1e-3)
            return Finding(
                "data.action-scale",
                "fail",
                f"on {_range(dim)}, a saturated policy's `act` gave {seen}",
                "This matches applying tanh twice." if twice else "",
            )
        saturated += 1
    reach = ", and reached the bounds when saturated" if saturated == len(_LOW) else ""
    message = f"on three unlike ranges, `act` agreed with {_COMPARED} training actions{reach}"
    return Finding("data.action-scale", "pass", message)


class _Relabeller:
    """A reward function that keeps its arguments."""

    def __init__(self, reward: float) -> None:
        self.reward = reward
        self.calls: list[tuple[np.ndarray, ...]] = []

    def __call__(self, *rows: np.ndarray) -> np.ndarray:
        self.calls.append(tuple(np.array(each) for each in rows))
        return np.full(len(rows[0]), self.reward, np.float32)

    def __deepcopy__(self, memo: dict) -> "_Relabeller":
        return self


@trial("data.relabel", algorithms_with("environment", "continuous"))
def relabel(subject: Subject) -> Iterator[Finding]:
    def build(function: _Relabeller) -> LedgerRun:
        return LedgerRun(subject, {"relabel": function}, action_space=_lopsided())

    function = _Relabeller(0.0)
    try:
        run = build(function)
    except ValueError as refusal:
        raise_if_own(refusal)
        raise Unsupported(f"the library refuses a reward function: {refusal}") from refusal
    if "relabel" not in run.read:
        raise Unsupported("the adapter passes on no reward function")
    with FirstLayerInputs() as inputs:
        run.learn_rounds(3).require_training()
    if not function.calls:
        message = (
            f"the reward function was accepted, and never called in {len(run.rounds)} rounds of training"
        )
        yield Finding("data.relabel", "fail", message, "This matches an option that is ignored.")
        return
    faults = [*_wrong_arguments(run, function, inputs), *_applied_when_stored(run, function)]
    if first_difference(run, build(_Relabeller(5.0)).learn_rounds(3)) is None:
        message = "reward functions that return 0 and 5 gave identical updates"
        faults.append(Finding("data.relabel", "fail", message, "This matches discarding its result."))
    rows = sum(len(call[0]) for call in function.calls)
    message = f"{rows} sampled rows were relabelled, each from the action that the environment got"
    yield from faults or [Finding("data.relabel", "pass", message)]


def _wrong_arguments(run: LedgerRun, function: _Relabeller, inputs: FirstLayerInputs) -> Iterator[Finding]:
    obs, action, _, terminated = function.calls[0]
    if terminated.shape != (len(obs),):
        message = f"the reward function got `terminated` with shape {terminated.shape} for {len(obs)} rows"
        yield Finding("data.relabel", "fail", message, "A column broadcasts against one reward a row.")
    sent = {int(entry.obs.argmax()): entry.action for entry in run.entries}
    for obs, action, _, _ in function.calls:
        for row, given in zip(obs, action, strict=True):
            expected = sent.get(int(row.argmax()))
            if expected is not None and np.allclose(given, expected, atol=1e-4):
                continue
            scaled = expected is not None and np.allclose(given, _in_unit_range(expected), atol=1e-4)
            if expected is None or not (scaled or _critic_saw(inputs, row, expected)):
                raise Unseen("the sampled rows are not steps that happened, which other data clauses judge")
            yield Finding(
                "data.relabel",
                "fail",
                f"the reward function got the action {_row(given)} "
                f"where the environment got {_row(expected)}",
                "This matches passing the stored action, scaled to [−1, 1]." if scaled else "",
            )
            return


def _critic_saw(inputs: FirstLayerInputs, obs: np.ndarray, action: np.ndarray) -> bool:
    """Whether the step was stored and sampled as it happened, in either unit."""
    pairs = [np.concatenate([obs, unit]) for unit in (action, _in_unit_range(action))]
    return any(
        np.isclose(rows.cpu().numpy(), pair, atol=1e-4).all(-1).any()
        for rows in inputs.seen
        for pair in pairs
        if rows.shape[-1] == len(pair)
    )


def _applied_when_stored(run: LedgerRun, function: _Relabeller) -> Iterator[Finding]:
    """Sampling meets some rows twice and others never; storing meets each once."""
    labelled = [int(row.argmax()) for call in function.calls for row in call[0]]
    collected = [int(entry.obs.argmax()) for entry in run.entries]
    if not run.subject.has("rollouts") and len(labelled) > 8 and labelled == collected[: len(labelled)]:
        yield Finding(
            "data.relabel",
            "fail",
            f"the reward function saw {len(labelled)} steps once each, in the order of their collection",
            "This matches relabelling a step when it is stored, which goes stale as the function learns.",
        )


def _row(action: np.ndarray) -> str:
    return f"({', '.join(f'{value:.3g}' for value in np.ravel(action))})"
