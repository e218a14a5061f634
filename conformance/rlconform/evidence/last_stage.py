"""What follows a whole recording, in a run that is thrown away.

The policy is pushed, as `push.py` says. If its actions do not go along, or the replay has drawn no new row,
the stage waits for that, and skips the arithmetic of training to get through a long warm-up quickly.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlconform.evidence.experience import Experience, LogEntry
from rlconform.evidence.following import steps_chosen, training_environments
from rlconform.evidence.identity import Identifier
from rlconform.evidence.push import ACTIONS, Push
from rlconform.evidence.recording import LateDraws, Recording
from rlconform.evidence.shortcuts import Shortcuts
from rlconform.evidence.torch_internals import beneath_vmap
from rlconform.evidence.turnover import HELD_BACK, Turnover

PATIENCE = 30_000  # steps; the longest warm-up in common use is TD3's 25,000
LONG_LAG = 5_000  # steps; no working copy of a policy or of a replay's new rows waits longer
_SHORT_WAIT = 256  # steps, where no warm-up or late copy can be the reason
_IDLE_SHARE = 10  # steps of all environments that are waited for, for each of those trained on
_LATEST_PASSES = 256


class LastStage:
    def __init__(self, recording: Recording, space: spaces.Box | spaces.Discrete, patience: int) -> None:
        self._recording, self._patience = recording, patience
        self._experience = experience = Experience.of(recording.log)
        self._identifier = Identifier(experience)
        self._environments = len({entry.env for entry in recording.log.entries})
        self._trained_on = training_environments(recording, experience)
        self._push = Push(recording, space, self._environments)
        self._steps = 0
        # An actor that climbs a critic, or training on old rows, marks a learner with a replay and a warm-up.
        self._replays = any(call.jacobians for call in recording.calls) or self._trains_on_old_rows()
        batches = self._batches()
        self._reads_batches = bool(batches)
        lagging = batches and not Turnover.of(experience, batches, exact=True).keeps_up
        self._draws = recording.late_draws = LateDraws() if lagging else None
        self._chosen: set[int] = set()  # those of the new rows that came after a push
        self._new_rows: dict[bytes, int] = {}
        self._newest_drawn = -1

    @classmethod
    def after(cls, recording: Recording, patience: int) -> LastStage | None:
        """None unless an action is one Box or one choice."""
        space = recording.log.action_space
        if not isinstance(space, spaces.Box | spaces.Discrete) or recording.log.offline:
            return None
        return cls(recording, space, patience)

    @property
    def hurrying(self) -> bool:
        return self._steps >= max(ACTIONS, 2 * self._environments)

    @property
    def _asks_replay(self) -> bool:
        return self._awaits_rows or bool(self._chosen and not self._push.seen.replayed)

    @property
    def _awaits_rows(self) -> bool:
        return self._draws is not None and not self._draws.new_rows_kept

    def linear(self, linear: Callable[..., Tensor], x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        rows = beneath_vmap(x)[0].numel() // max(1, x.shape[-1])
        if rows <= self._environments and matrix.ndim == 2:
            return self._push.pushed(beneath_vmap(matrix)[0], linear(x, matrix, bias), rows)
        observed = x.shape[-1] == self._experience.observations.shape[1]
        if self._asks_replay and observed and torch.is_grad_enabled():
            self._drew(beneath_vmap(x)[0])
        return Shortcuts.layer(linear, -2, x, matrix, bias) if self.hurrying else linear(x, matrix, bias)

    def stepped(self, step: LogEntry) -> bool:
        """Note a step; True once the stage is over."""
        assert step.action is not None
        self._steps += 1
        trained_on = self._trained_on is None or step.env in self._trained_on
        chosen = self._push.stepped(step.action, trained_on)
        if trained_on and self._reads_batches:
            self._chosen.update([len(self._new_rows)] * chosen)
            self._new_rows[step.obs] = len(self._new_rows)
        seen = self._push.seen
        if not self.hurrying:
            return False
        seen.waited_out = seen.in_vain >= self._patience
        if seen.waited_out or self._steps >= _IDLE_SHARE * max(self._patience, _SHORT_WAIT):
            return True
        return not ((self._awaits_rows and seen.steps < LONG_LAG) or self._awaits_policy())

    def _awaits_policy(self) -> bool:
        seen = self._push.seen
        # An evaluation may share the environment, so it counts only that the policy's steps are replayed.
        if seen.followed and self._reads_batches and not seen.replayed:
            return seen.evaluated_only or seen.steps < min(LONG_LAG, self._patience)
        if seen.followed:
            few = len(seen.actions) < ACTIONS or seen.one_sided
            return few and seen.steps < max(_SHORT_WAIT, 4 * self._environments)
        if seen.steps < _SHORT_WAIT:
            return True
        if seen.outdated:
            return (seen.stale or self._replays) and seen.steps < LONG_LAG
        return self._replays and (seen.asked > 0 or not self._acted_before)

    @cached_property
    def _acted_before(self) -> bool:
        """A policy that was asked on tape, and is not now, has layers that cannot be pushed.

        An evaluation asks it too, so it must have chosen the steps on both sides of some training.
        """
        experience, backwards = self._experience, self._recording.backwards
        near = range(-self._environments, 1)
        counts = {backward.steps_before + n for backward in backwards for n in near}
        calls = (call for call in self._recording.calls if call.steps_before in counts)
        few = [call for call in calls if len(call.outputs) <= self._environments][-_LATEST_PASSES:]
        chosen = {int(step) for call in few for step in steps_chosen(call, experience, self._identifier)}
        chosen.discard(-1)
        following = np.searchsorted(experience.time, [backward.time for backward in backwards])
        return any({step - 1, step} <= chosen for step in following.tolist())

    def _trains_on_old_rows(self) -> bool:
        backwards, experience = self._recording.backwards, self._experience
        earlier = [each.time for each in backwards if each.steps_before < backwards[-1].steps_before]
        calls = [head.call for head in backwards[-1].gradients if head.call] if earlier else []
        obs = next((rows.obs for rows in map(self._identifier.rows, calls) if rows), np.zeros(0, dtype=int))
        steps = experience.step_from[obs[obs >= 0]]
        return bool(earlier) and 2 * (experience.time[steps[steps >= 0]] < earlier[-1]).sum() > len(obs)

    def _batches(self) -> list[tuple[int, np.ndarray]]:
        """The steps that an actor was trained on, if its batches can be read without the tape."""
        batches, experience = [], self._experience
        for backward in self._recording.backwards if self._replays else ():
            for call in (head.call for head in backward.gradients if head.call and head.call.inputs):
                rows = self._identifier.rows(call)
                if not rows or not rows.exact or rows.traced:
                    return []
                whole = rows.entry.ref.layout.shape[-1] == experience.observations.shape[1]
                if whole and len(rows.obs) > self._environments:
                    batches.append((backward.time, experience.step_from[rows.obs[rows.obs >= 0]]))
                    break
        return batches

    def _drew(self, batch: Tensor) -> None:
        rows = np.ascontiguousarray(batch.detach().float().numpy(force=True)).reshape(-1, batch.shape[-1])
        drawn = [self._new_rows[key] for row in rows if (key := row.tobytes()) in self._new_rows]
        seen, draws = self._push.seen, self._draws
        if drawn:
            seen.replayed = seen.replayed or not self._chosen.isdisjoint(drawn)
        if draws and not draws.new_rows_kept:
            self._newest_drawn = max([self._newest_drawn, *drawn])
            # A pass on next observations shows a second step from one slot, and an n-step one a later step.
            apart = HELD_BACK * len(self._trained_on or [0])
            draws.new_rows_kept = any(row <= self._newest_drawn - apart for row in drawn)
            draws.steps = len(self._new_rows)
