"""A reparameterised policy's log π, beside the density of its own sampling code."""

from functools import cached_property

import numpy as np

from rlconform.evidence.graph import Node
from rlconform.evidence.replay import Replay
from rlconform.evidence.source import located
from rlconform.facts.fitting import columns, exact_fit
from rlconform.facts.policy_pass import Gaussian, Given, PolicyPass
from rlconform.facts.run import RecordedRun
from rlconform.facts.tolerances import BATCHED, GUESS, SATURATING, STORED, ZERO

_LARGEST_EPSILON = 1e-6
_LOPSIDED = 0.05  # the extra weight on one dimension


def draw_of(policy: PolicyPass, given: Given) -> Gaussian:
    draw = policy.gaussian(given)
    assert draw is not None
    return draw


class Density:
    def __init__(self, run: RecordedRun, policy: PolicyPass, log_prob: Node, *, in_target: bool) -> None:
        self.run, self.policy, self.log_prob, self.in_target = run, policy, log_prob, in_target
        self.rows, self.size = policy.action.value.shape
        self.at = located("log π computed", log_prob.line)
        self._replay = Replay([log_prob.ref], policy.inputs)
        # Outputs and noise that bend tanh well, short of saturating it.
        given = policy.shaped(
            lambda s: run.random.uniform(-2.5, 2.5, s), lambda s: run.random.uniform(-0.8, 0.3, s)
        )
        std = draw_of(policy, given).std.reshape(policy.noises[0].value.shape)
        self._given = given | {
            policy.noises[0]: run.random.uniform(-1.2, 1.2, std.shape) / np.maximum(np.abs(std), 1)
        }
        self.draw, self.seen = draw_of(policy, self._given), self._replay.values(self._given)[0].ravel()
        self.true = self.band(self.draw, np.ones(self.size))[0]

    def band(self, draw: Gaussian, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log π with the exact tanh term, and with the largest epsilon that the dialect allows."""
        unsquashed = (draw.log_density - np.log(scale)).sum(1)
        if not self.policy.squashed:
            return unsquashed, unsquashed
        padded = np.log(np.exp(draw.log_slope) + _LARGEST_EPSILON / np.minimum(scale, 1))
        return unsquashed - draw.log_slope.sum(1), unsquashed - padded.sum(1)

    @cached_property
    def scale(self) -> np.ndarray | None:
        """The action scale with which log π is right: none, the policy's own or the environment's."""
        policy, bounds = self.policy, self.run.bounds
        means = (policy.shaped(lambda s, x=x: np.full(s, x), np.zeros) for x in (-SATURATING, SATURATING))  # type: ignore[misc]
        low, high = (policy.actions(policy.uniform(0) | outputs)[0] for outputs in means)
        for scale in (
            np.ones(self.size),
            np.abs(high - low) / 2,
            *([np.ptp(bounds, axis=0) / 2] if bounds else []),
        ):
            exact, padded = self.band(self.draw, scale)
            if ((self.seen <= exact + 2 * STORED) & (self.seen >= padded - 2 * STORED)).all():
                return scale
        return None

    @cached_property
    def flaw(self) -> str:
        """What keeps log π from being the density of each row's action; empty if nothing does."""
        if self.seen.size != self.rows:
            return "misshapen"
        head = self.policy.heads[0]
        moved = np.array(self._given[head])
        moved.reshape(self.rows, -1)[0] += 0.5
        if (
            np.abs(self._replay.values({**self._given, head: moved})[0].ravel() - self.seen)[1:].max(
                initial=0
            )
            > ZERO
        ):
            return "mixed rows"
        if self.scale is not None:
            return ""
        if np.allclose(np.log(self.seen), self.true, atol=GUESS):
            return "no logarithm"
        of_gaussian, of_slope, *of_ends = self.coefficients
        if self.size > 1 and np.abs(of_ends).max() > _LOPSIDED:
            return "one dimension"
        averaged = (
            self.size > 1 and min(abs(of_gaussian - 1 / self.size), abs(of_slope + 1 / self.size)) < GUESS
        )
        return "averaged" if averaged else "wrong"

    @cached_property
    def coefficients(self) -> np.ndarray:
        """In log π: of the Gaussian's density, of the tanh term, and of both on the outer dimensions."""
        gaussian, slope = self.draw.log_density, self.draw.log_slope
        ends = [gaussian[:, 0], slope[:, 0], gaussian[:, -1], slope[:, -1]][: 2 * (self.size - 1)]
        features = columns(gaussian.sum(1), slope.sum(1), *ends, 1)
        fit = exact_fit(features, self.seen, 2 * BATCHED * self.size)
        return fit.coefficients[:-1] if fit else np.full(features.shape[1] - 1, np.nan)
