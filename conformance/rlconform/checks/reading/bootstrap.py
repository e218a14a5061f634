"""Explains a critic's target as rewards plus a discounted value, without assuming either."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from rlconform.checks.reading.fitting import Fit, columns, consensus, enough_rows, exact_fit, least_squares
from rlconform.checks.reading.off_policy import CriticUpdate, Valuation, is_critic
from rlconform.checks.reading.run import Run, lookup
from rlconform.evidence.graph import Call, calls_behind
from rlconform.evidence.recording import Backward

_LONGEST_SPAN = 32
_ROUNDING = 4e-6  # of the largest term: some tens of float32 roundings


@dataclass(frozen=True)
class Span:
    """The steps that each row's target sums over."""

    rewards: np.ndarray  # (rows, n), zero past the end
    length: np.ndarray
    last: np.ndarray  # the step whose next observation is bootstrapped from


def span_of(run: Run, steps: np.ndarray, seen_next: np.ndarray, n: int) -> Span:
    """At most n steps: fewer where the episode ends, or where the replay had not yet got further."""
    experience = run.experience
    rewards, length, last = np.zeros((len(steps), n)), np.ones(len(steps), dtype=int), steps.copy()
    going = steps >= 0
    for k in range(n):
        rewards[going, k], length[going] = experience.reward[last[going]], k + 1
        following = lookup(experience.following, last)
        going &= lookup(experience.ordinary, last, False) & (following >= 0)
        going &= (lookup(experience.next_obs, last) != seen_next) & (k + 1 < n)
        last = np.where(going, following, last)
    return Span(rewards, length, last)


def steps_ahead(run: Run, updates: list[CriticUpdate]) -> int:
    """The n of n-step targets: how far ahead the bootstrap's observation lies."""
    lengths = []
    for update in updates:
        seen = next_observations(update)
        span = span_of(run, update.steps, seen, _LONGEST_SPAN)
        lengths.append(span.length[(seen >= 0) & (lookup(run.experience.next_obs, span.last) == seen)])
    found = np.concatenate(lengths)
    return int(found.max()) if len(found) and (found > 1).mean() > 0.3 else 1


def _row_sources(update: CriticUpdate) -> np.ndarray | None:
    """Weights that average the bootstrap's rows into the target's; None if they pair up in order."""
    assert update.bootstrap is not None
    seen = update.run.obs(update.bootstrap.calls[0])
    if len(seen) == len(update.steps):
        return None
    matches = lookup(update.run.experience.next_obs, update.steps, -3)[:, None] == seen
    if len(seen) > len(update.steps):
        # Several actions were sampled for each row; rows that share an observation cannot be told apart.
        matches &= matches.sum(1, keepdims=True) == len(seen) // len(update.steps)
    return np.asarray(matches / np.maximum(matches.sum(1, keepdims=True), 1))


def next_observations(update: CriticUpdate) -> np.ndarray:
    if update.bootstrap is None:
        return np.full(len(update.steps), -1)
    seen, sources = update.run.obs(update.bootstrap.calls[0]), _row_sources(update)
    if update.bootstrap.policy and np.array_equal(seen, update.run.obs(update.predictions[0])):
        # The critic was given s by mistake; the policy may still have been given the row's next observation.
        seen = update.run.obs(update.bootstrap.policy.calls[0])
    return seen if sources is None else np.where(sources.any(1), seen[sources.argmax(1)], -1)


def joins(q: np.ndarray, own: int) -> Iterator[tuple[str, np.ndarray]]:
    """Ways to make one value of several critics' values, the spec's first."""
    yield "min", q.min(0)
    if len(q) > 2:
        yield from (("min", q[list(pair)].min(0)) for pair in combinations(range(len(q)), 2))
    if len(q) > 1:
        yield from (("first", q[0]), ("last", q[-1]), ("own", q[own % len(q)]))
        yield from (("mean", q.mean(0)), ("max", q.max(0)))
        yield "lower on average", q[q.mean(1).argmin()]


@dataclass(eq=False)
class Explanation:
    """target = offset + Σ reward coefficients × rewards + discount × value + entropy weight × log π."""

    fit: Fit
    join: str
    choice: str  # for a critic with one output per action: which of them was taken
    value: np.ndarray
    offset: float
    reward_weights: np.ndarray
    discount: float
    log_prob_weight: float


class Lesson:
    """One batch of targets."""

    def __init__(self, update: CriticUpdate, target: np.ndarray, critic: int, n: int) -> None:
        self.update, self.target, self.critic, self.n = update, target, critic, n
        self.run, experience = update.run, update.run.experience
        self.next_obs = next_observations(update)
        self.span = span_of(self.run, update.steps, self.next_obs, n)
        self.known = np.isfinite(target) & (update.steps >= 0)
        sources = _row_sources(update) if update.bootstrap else None
        self._sources = sources
        self.valued = np.ones(len(target), dtype=bool) if sources is None else sources.any(1)
        self.terminated = self.known & lookup(experience.terminated, self.span.last, False)
        self.truncated = self.known & lookup(experience.truncated, self.span.last, False)
        self.ordinary = self.known & self.valued & lookup(experience.ordinary, self.span.last, False)
        largest = np.abs(update.bootstrap.values).max() if update.bootstrap else 0.0
        self.tolerance = _ROUNDING * max(np.abs(target[self.known]).max(initial=0), largest, 1e-3)

    @property
    def backward(self) -> Backward:
        return self.update.backward

    def _per_row(self, values: np.ndarray) -> np.ndarray:
        return values if self._sources is None else values @ self._sources.T

    @cached_property
    def log_prob(self) -> np.ndarray | None:
        node = self.update.bootstrap.log_prob if self.update.bootstrap else None
        if node is None or not self.update.bootstrap:
            return None
        rows = self.update.bootstrap.values.shape[1]
        if node.value.size % rows:
            return None
        return self._per_row(node.value.reshape(rows, -1).mean(1).astype(float))

    def _values(self) -> Iterator[tuple[str, str, np.ndarray]]:
        bootstrap = self.update.bootstrap
        if bootstrap is None:
            yield "min", "", np.zeros(len(self.target))
            return
        for choice, q, weights in action_values(bootstrap):
            for join, value in joins(q.reshape(len(q), -1), self.critic):
                yield join, choice, self._per_row((value.reshape(q.shape[1:]) * weights).sum(0))

    @cached_property
    def _plain(self) -> np.ndarray:
        """Rows in mid-episode with a whole span, less those that a clip may be holding at a limit."""
        rows, limit = self.ordinary & (self.span.length == self.n), self.run.told.get("clip_return") or np.inf
        highest = 0.0 if self.run.told.get("clip_pos_returns") else limit
        for edge in (self.target[rows].min(initial=np.inf), self.target[rows].max(initial=-np.inf)):
            held = np.abs(self.target - edge) < 1e-7
            if (
                len(np.unique(self.update.steps[rows & held])) > 1
                or min(abs(edge + limit), abs(edge - highest)) < 1e-6
            ):
                rows = rows & ~held
        return rows

    @cached_property
    def explanation(self) -> Explanation | None:
        """The one that holds on most rows."""
        rows = self._plain
        log_prob = [] if self.log_prob is None else [self.log_prob]
        best: Explanation | None = None
        for solve in (exact_fit, consensus):
            for join, choice, value in self._values():
                features = columns(1, *self.span.rewards.T, value, *log_prob)[rows]
                fit = solve(features, self.target[rows], self.tolerance)
                if fit and (best is None or fit.explained.sum() > best.fit.explained.sum() + 1):
                    offset, *rewards, discount = fit.coefficients[: self.n + 2]
                    entropy = fit.coefficients[-1] if log_prob else 0.0
                    best = Explanation(fit, join, choice, value, offset, np.array(rewards), discount, entropy)
                    if fit.explained.all():
                        return best
        return best

    def follows(self, join: str) -> bool:
        """Whether this way of joining the critics gives the values that explain the targets."""
        found = self.explanation
        values = (value for name, _, value in self._values() if name == join)
        return found is not None and any(
            (np.abs(value - found.value)[self._plain] <= self.tolerance).all() for value in values
        )

    def contradicts(self, discount: float) -> bool:
        """Whether the explained rows rule out this weight on the next value. Young values vary little."""
        found = self.explanation
        assert found is not None
        rows = np.flatnonzero(self._plain)[found.fit.explained]
        others = columns(1, *self.span.rewards.T, *([] if self.log_prob is None else [self.log_prob]))
        rest = self.target - discount * found.value
        return not least_squares(others[rows], rest[rows], 4 * self.tolerance).explained.all()

    @property
    def shows_reward(self) -> bool:
        """Whether the explained rows were paid differently, so that the reward's weight was measured."""
        assert self.explanation is not None
        return bool(np.ptp(self.span.rewards[self._plain, 0][self.explanation.fit.explained]) > 0)

    @cached_property
    def readable(self) -> bool:
        return self._enough(self._plain)

    @property
    def readable_without_rewards(self) -> bool:
        """Under a running normaliser, only the rows that were paid nothing obey one formula."""
        unpaid = self._plain & ~self.span.rewards.any(1)
        return self._enough(unpaid) and unpaid.sum() > self._plain.sum() / 3

    def _enough(self, rows: np.ndarray) -> bool:
        return enough_rows(np.tile(np.unique(self.update.steps[rows])[:, None], (1, self.n + 5)))


def action_values(valuation: Valuation) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Candidates for (what the action is, values as (critics, actions, rows), each action's weight)."""
    run, values = valuation.run, valuation.values
    if is_critic(run, valuation.calls[0]) or valuation.calls[0].width == 1:
        yield "", values[:, None], np.ones(1)
        return
    q = values.reshape(-1, valuation.calls[0].width, values.shape[1])
    for policy in discrete_policies(valuation):
        logits = policy.members(policy.head.value).astype(float)
        probabilities = np.exp(logits - logits.max(0))
        for node in policy.head.descendants or ():
            if node.value.dtype.kind == "i" and node.value.size == q.shape[2]:
                name = "sampled" if any(origin.kind == "noise" for origin in node.origins) else "likeliest"
                yield name, q, np.eye(q.shape[1])[node.value.ravel()].T
        yield "expected", q, probabilities / probabilities.sum(0)
    yield "best", q, np.eye(q.shape[1])[q.min(0).argmax(0)].T
    yield "best", q.max(1, keepdims=True), np.ones(1)


def discrete_policies(valuation: Valuation) -> list[Call]:
    """The passes of a policy that were combined with a critic that has one output per action."""
    first = valuation.calls[0]
    joined = (call for node in first.head.descendants or () for call in calls_behind(node))
    return [
        call
        for call in dict.fromkeys(joined)
        if call.width == first.width
        and call not in valuation.calls
        and call.head.value.size == first.head.value.size
        if any(
            node.name in ("_softmax", "_log_softmax", "logsumexp")
            for node in call.head.descendants or ()
            if node.origins == {call.head}
        )
    ]


def lessons_of(updates: list[CriticUpdate], critics: list[Call], n: int) -> list[Lesson]:
    """One lesson for each distinct vector of targets."""
    lessons = []
    for update in updates:
        first = [call.network for call in critics].index(update.predictions[0].network)
        for number, target in enumerate(update.targets):
            repeats = number and np.allclose(target, update.targets[0], rtol=0, atol=1e-7, equal_nan=True)
            if not repeats and np.isfinite(target).any():
                lessons.append(Lesson(update, target, first + number, n))
    return lessons
