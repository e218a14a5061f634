"""stats.logged: what a library logs, against what its own update computed."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from rlconform.cases.whole_updates import Critic, UpdateCase, each
from rlconform.crashes import declined
from rlconform.findings import Finding, worst
from rlconform.own_errors import theirs
from rlconform.spec import algorithms_with
from rlconform.subject import Role, Unsupported
from rlconform.trials.ledger import succeeds
from rlconform.trials.runs import LedgerRun
from rlconform.trials.steps import contains
from rlconform.trials.tables import Update, Worksheet
from rlconform.trials.trial import Subject, trial

# Every row is terminal, so y is the reward. No two statistics of the case have the same value.
_Q, _Y = np.array([0.1, 0.35, -0.6, 0.45]), np.array([0.5, -0.2, -0.7, -0.3])
_LOSSES: Mapping[str, tuple[Role, ...]] = {
    "critic_loss": ("critic1", "critic2"),
    "actor_loss": ("actor",),
    "alpha_loss": ("log_alpha", "alpha"),
    "value_loss": ("value",),
}
_OPTIONS: Mapping[str, Mapping[str, Any]] = {
    "temperature": {"alpha": 0.4},
    "rollouts": {"entropy_coef": 0.1},
}  # by trait

Candidates = dict[str, list[float]]
"""For each statistic, the values that it may rightly have."""


@dataclass
class _Term:
    """A scalar that a differentiated loss is made of, signed as it counts there."""

    value: float
    leaves: list[Tensor]
    whole: bool
    stepped: list[Tensor] = field(default_factory=list)  # by the steps that followed its backward pass


class _Terms(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.terms: list[_Term] = []
        self._scalars: list[tuple[Tensor, float]] = []
        self._pending: list[_Term] = []

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is Tensor.backward and args[0].numel() == 1:
            self._differentiate(args[0])
        result = theirs(func, *args, **(kwargs or {}))
        if torch.is_grad_enabled() and isinstance(result, Tensor) and result.numel() == 1 and result.grad_fn:
            self._scalars.append((result, float(result.detach())))
        return result

    def _differentiate(self, loss: Tensor) -> None:
        if any(term.stepped for term in self._pending):
            self._pending = []
        scalars = [(loss, float(loss.detach())), *self._scalars]
        slopes = theirs(
            torch.autograd.grad, loss, [s for s, _ in scalars], retain_graph=True, allow_unused=True
        )
        terms = [
            _Term(math.copysign(1, float(slope)) * value, _leaves(scalar), whole=index == 0)
            for index, ((scalar, value), slope) in enumerate(zip(scalars, slopes, strict=True))
            if slope is not None
        ]
        self._pending += terms
        self.terms += terms

    def on_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        for term in self._pending:
            term.stepped += [tensor for group in optimizer.param_groups for tensor in group["params"]]

    def training(self, tensors: Sequence[Tensor]) -> list[_Term]:
        def reaches(among: list[Tensor]) -> bool:
            return any(contains(whole, tensor) for whole in among for tensor in tensors)

        return [term for term in self.terms if reaches(term.leaves) and reaches(term.stepped)]


def _leaves(scalar: Tensor) -> list[Tensor]:
    seen, stack = set(), [scalar.grad_fn]
    while stack:
        node = stack.pop()
        if node is not None and node not in seen:
            seen.add(node)
            stack += [parent for parent, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


@trial("stats.logged", algorithms_with("observations"))
def logged(subject: Subject) -> Iterator[Finding]:
    subject.require("stats")
    compared, gaps = [], []
    for source in (_of_an_update,) if subject.has("dataset") else (_of_an_update, _of_episodes):
        try:
            stats, candidates = source(subject)
        except Unsupported as unsupported:
            gaps.append(declined("stats.logged", unsupported))
            continue
        for name in [name for name in stats if candidates.get(name)]:
            compared.append(name)
            if not _among(stats[name], candidates[name]):
                others = [other for other in candidates if _among(stats[name], candidates[other])]
                yield Finding(
                    "stats.logged",
                    "fail",
                    f"it logged {name} = {stats[name]:.6g}, where the value was {candidates[name][0]:.6g}",
                    f"This matches logging {others[0]} under that name." if others else "",
                )
    if not (compared or gaps):
        raise Unsupported("it logs none of the statistics that the suite knows")
    if not compared or any(gap.verdict == "unchecked" for gap in gaps):
        yield worst(gaps)
    else:
        yield Finding("stats.logged", "pass", f"logged as computed: {', '.join(compared)}")


def _among(value: float, candidates: Sequence[float]) -> bool:
    return bool(np.isclose(value, candidates, rtol=1e-4, atol=1e-6, equal_nan=True).any())


def _of_an_update(subject: Subject) -> tuple[Mapping[str, float], Candidates]:
    case = UpdateCase(
        name="statistics",
        clause=None,
        algorithms=(subject.algorithm,),
        reads="actor",
        expected=(),
        options=next((options for trait, options in _OPTIONS.items() if subject.has(trait)), {}),
        critic1=Critic(q=tuple(_Q - 0.5 * (0.75 - 0.25)), slope=each(0.5), hinge=0.25),
        mean=(0.3, -0.1, 0.2, 0.0),
        action=each(0.75),  # better than the mean, so that CRR's weights are not zero
        reward=tuple(_Y),
        terminated=each(1),
        ratio=(0.5, 1.0, 1.1, 0.9),
        advantage=(1, 2, -1, 0.5),
        value_target=tuple(_Y),
    )
    worksheet = Worksheet(subject)
    worksheet.agent_for(case)  # built here, so that only the update is watched
    terms = _Terms()
    with register_optimizer_step_pre_hook(terms.on_step), terms:
        update = worksheet.update(case)
    roles = update.run.roles()
    candidates: Candidates = {}
    for name, owners in _LOSSES.items():
        own = [role for role in owners if role in roles]
        found = terms.training([tensor for role in own for tensor in roles[role]])
        # A total of several networks' losses is nobody's own, so the narrowest terms come first.
        candidates[name] = [term.value for term in sorted(found, key=lambda term: len(term.leaves))]
        if len(own) == 2:  # equal twins, logged singly or summed
            candidates[name] += [2 * t.value for t in found if t.whole and _reaches_one(t, roles, own)]
    if subject.has("rollouts"):
        entropy = torch.distributions.Bernoulli(logits=torch.tensor(case.mean)).entropy().mean()
        candidates["entropy"] = [float(entropy), *(-value for value in candidates["actor_loss"])]
        # One ratio of the four is clipped, if the subject's objective shows that it had these ratios.
        objective = np.dot(case.ratio, case.advantage) / len(case.ratio)
        if "clip_range" in update.run.read and _among(-objective, candidates["actor_loss"]):
            candidates["clip_fraction"] = [1 / 4]
    else:
        candidates |= _q_statistics(update)
    if "log_alpha" in roles:
        candidates["alpha"] = [float(roles["log_alpha"][0].detach().exp())]
    return update.run.agent.stats(), candidates


def _reaches_one(term: _Term, roles: Mapping[Role, Sequence[Tensor]], twins: Sequence[Role]) -> bool:
    return sum(any(contains(leaf, roles[twin][0]) for leaf in term.leaves) for twin in twins) == 1


def _q_statistics(update: Update) -> Candidates:
    """Known only if the subject computed the case's Q and y; if it did not, another clause says so."""
    try:
        ratios = update.by_row("critic1") / (_Q - _Y)
    except Unsupported:
        return {}
    if not (ratios[0] > 0 and np.allclose(ratios, ratios[0], rtol=1e-3)):
        return {}
    return {
        f"{name}_{summary}": [float(value)]
        for name, rows in (("q", _Q), ("y", _Y))
        for summary, value in (("mean", rows.mean()), ("max", rows.max()), ("abs_mean", abs(rows).mean()))
    }


def _of_episodes(subject: Subject) -> tuple[Mapping[str, float], Candidates]:
    run = LedgerRun(subject, {"train_every": 12}).learn(24).require_training()
    candidates: Candidates = {"average_return": [], "success_rate": []}
    for env in run.envs:
        candidates["average_return"] += _recent_means(env.returns)
        candidates["success_rate"] += _recent_means([succeeds(n) for n in range(len(env.returns))])
    return run.agent.stats(), candidates


def _recent_means(episodes: Sequence[float]) -> list[float]:
    """A library chooses how many episodes it averages, and when it logs. The mean of all comes first."""
    count = len(episodes)
    return [float(np.mean(episodes[start:end])) for end in range(count, 0, -1) for start in range(end)]
