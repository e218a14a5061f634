"""A small SAC or TD3: a fault in any one part of it is named, and published variants are left alone."""

import copy
from contextlib import suppress

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from rlconform.adapters.reference import Agent as Reference
from rlconform.checks import judge
from rlconform.checks.compare import apart
from rlconform.evidence import Recorder, SeenEnough
from rlconform.evidence.budget import Budget
from rlconform.runner import judge_adapter, trials_for
from rlconform.spec import CLAUSES

LONGEST_PERIOD, ROWS = 50, 32


@pytest.fixture(autouse=True)
def short_periods(monkeypatch):
    monkeypatch.setattr("rlconform.facts.steps.longest_period", lambda space: LONGEST_PERIOD)


class Agent:
    def __init__(self, algorithm, twist):
        self.soft, self.twist, self.updates = algorithm == "sac", twist, 0
        self.random = np.random.default_rng(0)
        self.actor = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4 if self.soft else 2))
        if twist == "saturated":
            self.actor[-1].weight.data[:2] *= 40
        self.critics = nn.ModuleList(self.critic() for _ in range(4 if twist == "ensemble" else 2))
        self.slow_actor, self.slow_critics = copy.deepcopy(self.actor), copy.deepcopy(self.critics)
        self.log_alpha = torch.tensor(-1.0, requires_grad=True)
        parts = {"actor": self.actor.parameters(), "q": self.critics.parameters(), "alpha": [self.log_alpha]}
        self.optimisers = {name: torch.optim.Adam(weights, 1e-3) for name, weights in parts.items()}

    def critic(self):
        layers = {"dropout": nn.Dropout(0.1), "batch norm": nn.BatchNorm1d(16)}
        return nn.Sequential(nn.Linear(10, 16), layers.get(self.twist, nn.ELU()), nn.ELU(), nn.Linear(16, 1))

    def policy(self, network, obs, noise=0.0):
        sign = -1 if self.twist == "noise subtracted" else 1
        if not self.soft:
            action = network(obs).tanh()
            if noise:
                action = (action + sign * (noise * torch.randn_like(action)).clamp(-0.5, 0.5)).clamp(-1, 1)
            return action, 0
        mean, log_std = network(obs).chunk(2, -1)
        gaussian = torch.distributions.Normal(mean, log_std.clamp(-5, 2).exp())
        u = mean + sign * gaussian.scale * torch.randn_like(mean)
        return u.tanh(), (gaussian.log_prob(u) - (1 - u.tanh() ** 2 + 1e-6).log()).sum(-1)

    def values(self, critics, obs, action):
        return torch.stack([critic(torch.cat([obs, action], 1))[:, 0] for critic in critics])

    def descend(self, name, loss):
        self.optimisers[name].zero_grad()
        if (name, self.twist) != ("alpha", "no backward for α"):
            loss.backward()
        if self.twist != "never stepped":
            self.optimisers[name].step()

    def update(self, obs, action, reward, next_obs, done):
        twist, alpha = self.twist, self.log_alpha.exp().item()
        self.updates += 1
        importance = torch.tensor(self.random.uniform(0.3, 1, ROWS)).float() if twist == "prioritised" else 1
        with torch.no_grad():
            next_action, log_prob = self.policy(self.actor if self.soft else self.slow_actor, next_obs, 0.2)
            next_q = self.values(self.slow_critics, next_obs, next_action)
            next_q = next_q[self.random.permutation(len(next_q))[:2]].amin(0)
            gamma = torch.tensor([[0.9], [0.81]]) if twist == "a discount for each twin" else 0.9
            scale = torch.tensor([[1.0], [2.0]]) if twist == "a reward scale for each twin" else 1
            y = scale * reward + gamma * (1 - done) * (next_q - alpha * log_prob)
        self.descend("q", (importance * (self.values(self.critics, obs, action) - y) ** 2).mean())
        if self.soft or self.updates % 2 == 0:
            if twist != "late actor" or self.updates > 30:
                self.improve(obs, alpha, importance)
            self.follow()

    def improve(self, obs, alpha, importance):
        action, log_prob = self.policy(self.actor, obs)
        q = self.values(self.critics if self.soft else self.critics[:1], obs, action)
        q = q.mean(0) if self.twist in ("ensemble", "dropout") else q.amin(0)
        self.descend("actor", (importance * (alpha * log_prob - q)).mean())
        if self.soft:
            self.descend("alpha", -self.log_alpha * (log_prob.detach() - 2).mean())

    @torch.no_grad()
    def follow(self):
        pairs = [*zip(self.slow_critics, self.critics, strict=True), (self.slow_actor, self.actor)]
        match self.twist:
            case "one twin's target stays":
                del pairs[1]
            case "one twin's target stops" if self.updates > 2:
                del pairs[1]
            case "one layer stays":
                pairs[1] = pairs[1][0][0], pairs[1][1][0]
            case "a target follows itself":
                pairs[1] = pairs[1][0], pairs[1][0]
            case "target actor seldom copied":
                del pairs[-1]
                if self.updates % 16 == 0:
                    self.slow_actor.load_state_dict(self.actor.state_dict())
        for target, online in pairs:
            for old, new in zip(target.parameters(), online.parameters(), strict=True):
                old.copy_(0.93 * old + 0.07 * new)


def stored(rows):
    """Like a replay that was filled at earlier steps, it is not known to hold observations."""
    replay = torch.empty(rows.shape)
    replay.numpy()[:] = rows.numpy()
    return replay


def judged(algorithm, twist):
    torch.manual_seed(0)
    budget = Budget(taped_passes=24, acting_steps=2, most_updates=LONGEST_PERIOD + 10)
    with Recorder(budget=budget) as recorder, suppress(SeenEnough):
        env = recorder.probe(spaces.Box(-9, 9, (8,)), spaces.Box(-1, 1, (2,)))
        agent, replay, obs = Agent(algorithm, twist), [], env.reset()[0]
        while True:
            with torch.no_grad():
                action = agent.policy(agent.actor, torch.tensor(obs), 0.1)[0].numpy()
            next_obs, reward, terminated, truncated, _ = env.step(action)
            if twist == "normalised rewards":
                reward = reward / np.std([0.5, -0.5, reward, *(row[-1] for row in replay)]), reward
            replay.append((obs, action, np.ravel(reward)[0], next_obs, terminated, np.ravel(reward)[-1]))
            obs = env.reset()[0] if terminated or truncated else next_obs
            if len(replay) >= 48:
                rows = [replay[i][:5] for i in agent.random.integers(len(replay), size=ROWS)]
                batch = [torch.tensor(np.array(part)).float() for part in zip(*rows, strict=True)]
                if twist == "rows drawn in torch":
                    drawn = (ROWS * torch.rand(ROWS)).long()
                    batch = [stored(part)[drawn] for part in batch]
                agent.update(*batch)
    return judge(recorder.recording)


def objections(judgement):
    return {each.clause: f"{each.message} {each.diagnosis}" for each in judgement.findings if each.objects}


@pytest.mark.parametrize(
    ("algorithm", "twist"),
    [
        ("sac", "dropout"),
        ("sac", "batch norm"),
        ("sac", "ensemble"),
        ("sac", "saturated"),
        ("sac", "prioritised"),
        ("sac", "noise subtracted"),
        ("sac", "late actor"),
        ("td3", "noise subtracted"),
        ("td3", "late actor"),
        ("td3", "normalised rewards"),
        ("td3", "target actor seldom copied"),
    ],
)
def test_right_code_has_its_update_decided(algorithm, twist):
    judgement = judged(algorithm, twist)
    assert (judgement.algorithm, objections(judgement)) == (algorithm, {})
    decided = {each.clause for each in judgement.findings if each.verdict in ("pass", "inapplicable")}
    of_update = [
        c for c in CLAUSES.values() if c.family in ("target", "critic", "actor", "temperature", "sync")
    ]
    assert {c.id for c in of_update if c.core and algorithm in c.algorithms} <= decided
    assert judgement.dialect.get("target-dropout") == ("on" if twist == "dropout" else None)


def test_the_draw_that_chose_the_rows_is_not_taken_for_the_policys():
    judgement = judged("sac", "rows drawn in torch")
    assert objections(judgement) == {}
    assert ("policy.squash", "pass") in [(each.clause, each.verdict) for each in judgement.findings]


@pytest.mark.parametrize(
    ("algorithm", "twist", "clause", "words"),
    [
        ("td3", "one twin's target stays", "sync.polyak", "never moved"),
        ("td3", "one twin's target stops", "sync.polyak", "moved at first"),
        ("td3", "one layer stays", "sync.polyak", "only some of the parameters"),
        ("td3", "a target follows itself", "sync.polyak", "only by rounding"),
        ("td3", "a discount for each twin", "target.bellman", "by 0.9 in 16 of 32 batches, and by 0.81"),
        ("td3", "a reward scale for each twin", "target.bellman", "by 1, and another's by 2"),
        ("sac", "no backward for α", "temperature.loss", "no loss gives it a gradient"),
    ],
)
def test_a_fault_in_one_part_fails_its_clause_alone(algorithm, twist, clause, words):
    found = objections(judged(algorithm, twist))
    assert list(found) == [clause]
    assert words in found[clause]


def test_what_needs_an_optimiser_step_is_unseen_without_one():
    verdicts = {each.clause: each.verdict for each in judged("td3", "never stepped").findings}
    assert {verdicts[clause] for clause in ("critic.all-trained", "actor.objective", "sync.polyak")} == {
        "unchecked"
    }


def test_numbers_that_differ_are_never_printed_alike():
    assert apart(0.2, 0.20003) == ("0.2", "0.20003")
    assert apart(1 / 3, 0.5) == ("0.3333", "0.5")


def test_a_clipped_target_is_not_taken_for_its_rows_reward():
    trials = [trial for trial in trials_for("td3") if trial.name == "return clipping"]
    findings = judge_adapter(Reference, "td3", 11, trials).findings
    assert [each.verdict for each in findings if each.clause == "target.truncation"] == ["pass"]
