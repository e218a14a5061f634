"""Who acts, what is replayed, what optimisers keep and how noise is drawn, in one small TD3."""

import copy
from contextlib import suppress
from itertools import count

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from rlconform.checks import judge
from rlconform.checks.policy import acts
from rlconform.evidence import Recorder, SeenEnough, last_stage
from rlconform.evidence.budget import Budget

CLAUSES = {"policy.acts", "critic.distinct", "data.new-rows", "optim.state", "explore.independent"}
LAG, PATIENCE = 320, 480


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for module in ("evidence.last_stage", "checks.policy.acts", "checks.data.sampling"):
        monkeypatch.setattr(f"rlconform.{module}.LONG_LAG", LAG)
    monkeypatch.setattr(last_stage, "_SHORT_WAIT", 64)
    monkeypatch.setattr(acts, "_USUAL_WARM_UP", 200)


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 16), nn.ReLU(), nn.Linear(16, outputs))


class Learner:
    """Sound as it stands. Each subclass changes one thing."""

    first_update, batch_size = 48, 24

    def __init__(self, make_env):
        self.env, self.random, self.rows = make_env(), np.random.default_rng(0), []
        self.actor, self.critics = mlp(8, 2), self.twins()
        self.target_actor, self.targets = copy.deepcopy(self.actor), copy.deepcopy(self.critics)
        self.optimisers = {net: self.optimiser(net) for net in (self.actor, self.critics)}
        self.worker, self.held, self.walk = copy.deepcopy(self.actor), [], np.zeros(2)

    def twins(self):
        return nn.ModuleList([mlp(10, 1), mlp(10, 1)])

    def optimiser(self, network):
        return torch.optim.Adam(network.parameters(), 1e-3)

    def policy(self, step):
        return self.actor

    def noise(self):
        return self.random.normal(0, 0.1, 2)

    def act(self, obs, step):
        with torch.no_grad():
            return (self.policy(step)(torch.tensor(obs)).tanh().numpy() + self.noise()).clip(-1, 1)

    def uniform(self):
        return self.random.uniform(-1, 1, 2)

    def store(self, row, ended):
        self.rows.append(row)

    def draw(self):
        return self.random.integers(len(self.rows), size=self.batch_size)

    def descend(self, network, loss, step):
        self.optimisers[network].zero_grad()
        loss.backward()
        self.optimisers[network].step()

    def update(self, step):
        columns = zip(*(self.rows[i] for i in self.draw()), strict=True)
        s, a, r, s2, done = (torch.tensor(np.array(column), dtype=torch.float32) for column in columns)
        with torch.no_grad():
            a2 = (self.target_actor(s2).tanh() + (0.2 * torch.randn_like(a)).clamp(-0.5, 0.5)).clamp(-1, 1)
            y = r + 0.9 * (1 - done) * torch.min(*(q(torch.cat([s2, a2], 1))[:, 0] for q in self.targets))
        errors = (q(torch.cat([s, a], 1))[:, 0] - y for q in self.critics)
        self.descend(self.critics, sum(error.square().mean() for error in errors), step)
        if step % 2:
            self.descend(self.actor, -self.critics[0](torch.cat([s, self.actor(s).tanh()], 1)).mean(), step)
            for online, target in ((self.actor, self.target_actor), (self.critics, self.targets)):
                for new, old in zip(online.parameters(), target.parameters(), strict=True):
                    old.data.lerp_(new.data, 0.05)

    def train(self, steps):
        obs = self.env.reset()[0]
        for step in range(steps) if steps else count():
            action = (self.uniform() if step < self.first_update else self.act(obs, step)).astype(np.float32)
            next_obs, reward, terminated, truncated, _ = self.env.step(action)
            self.store((obs, action, reward, next_obs, terminated), terminated or truncated)
            obs = self.env.reset()[0] if terminated or truncated else next_obs
            if step >= self.first_update:
                self.update(step)


def judged(learner, steps=None, patience=PATIENCE, clauses=CLAUSES):
    torch.manual_seed(0)
    recorder = Recorder(budget=Budget(taped_passes=24, acting_steps=44), patience=patience)
    with recorder, suppress(SeenEnough):
        learner(lambda: recorder.probe(spaces.Box(-9, 9, (8,)), spaces.Box(-1, 1, (2,)))).train(steps)
        recorder.recording.finished = True
    return {each.clause: each for each in judge(recorder.recording).findings if each.clause in clauses}


def not_passed(findings):
    assert set(findings) == CLAUSES
    return {clause: each.verdict for clause, each in findings.items() if each.verdict != "pass"}


class RefreshedWorker(Learner):
    def policy(self, step):
        if step % 250 == 0:
            self.worker.load_state_dict(self.actor.state_dict())
        return self.worker


class ParameterNoise(Learner):
    def policy(self, step):
        if step % 10 == 0:
            self.worker = copy.deepcopy(self.actor)
            for weight in self.worker.parameters():
                weight.add_(0.1 * torch.randn_like(weight))
        return self.worker


class SometimesRandom(Learner):
    def act(self, obs, step):
        chosen = super().act(obs, step)
        return self.uniform() if self.random.random() < 0.3 else chosen


class WanderingNoise(Learner):
    def noise(self):
        self.walk = 0.95 * self.walk + self.random.normal(0, 0.05, 2)
        return self.walk


class SharedEncoder(Learner):
    def twins(self):
        encoder = nn.Sequential(nn.Linear(10, 16), nn.ReLU())
        return nn.ModuleList(nn.Sequential(encoder, nn.Linear(16, 1)) for _ in range(2))


class StoredLate(Learner):
    def store(self, row, ended):
        self.held.append(row)
        if ended and len(self.held) > (150 if self.rows else 32):
            self.rows, self.held = self.rows + self.held, []


class LargeReplay(Learner):
    first_update, batch_size = 6000, 4


class Prioritised(Learner):
    def draw(self):
        odds = 1 / np.arange(1, len(self.rows) + 1) ** 0.7  # the worst case: old rows are preferred
        return self.random.choice(len(odds), self.batch_size, p=odds / odds.sum())


class ResetOnce(Learner):
    def descend(self, network, loss, step):
        if step == 81:
            self.optimisers[network] = self.optimiser(network)
        super().descend(network, loss, step)


class StateHandedOn(Learner):
    def descend(self, network, loss, step):
        state, self.optimisers[network] = self.optimisers[network].state_dict(), self.optimiser(network)
        self.optimisers[network].load_state_dict(state)
        super().descend(network, loss, step)


SOUND = [
    Learner,
    RefreshedWorker,
    ParameterNoise,
    SometimesRandom,
    WanderingNoise,
    SharedEncoder,
    StoredLate,
    LargeReplay,
    Prioritised,
    ResetOnce,
    StateHandedOn,
]


@pytest.mark.parametrize("learner", SOUND)
def test_sound_practice_passes(learner):
    assert not_passed(judged(learner)) == {}


def test_a_policy_is_seen_acting_without_being_pushed():
    assert not_passed(judged(Learner, patience=0)) == {}


def test_plain_sgd_has_no_state_to_keep():
    class Plain(Learner):
        def optimiser(self, network):
            return torch.optim.SGD(network.parameters(), 1e-2)

    assert not_passed(judged(Plain)) == {"optim.state": "inapplicable"}


class LongWarmUp(Learner):
    def act(self, obs, step):
        return self.uniform() if step < 400 else super().act(obs, step)


class OverriddenInWarmUp(Learner):
    def act(self, obs, step):
        chosen = super().act(obs, step)
        return self.uniform() if step < 400 else chosen


@pytest.mark.parametrize("learner", [LongWarmUp, OverriddenInWarmUp])
@pytest.mark.parametrize(
    ("limit", "verdict"), [({}, "pass"), ({"patience": 96}, "unchecked"), ({"steps": 300}, "fail")]
)
def test_a_warm_up_is_waited_for_and_fails_only_if_it_outlasts_the_run(learner, limit, verdict):
    assert judged(learner, **limit)["policy.acts"].verdict == verdict


class EvaluatedOnly(Learner):
    def __init__(self, make_env):
        super().__init__(make_env)
        self.test_env = make_env()

    def act(self, obs, step):
        self.test_env.step(super().act(self.test_env.reset()[0], step))
        return self.uniform()


class EvaluatedOnlyInPlace(Learner):
    def act(self, obs, step):
        return self.uniform()

    def store(self, row, ended):
        super().store(row, ended)
        obs = self.env.reset()[0] if ended and len(self.rows) > self.first_update else None
        for _ in range(0 if obs is None else 8):
            obs = self.env.step(super().act(obs, 0))[0]


@pytest.mark.parametrize("learner", [EvaluatedOnly, EvaluatedOnlyInPlace])
def test_acting_in_evaluation_alone_does_not_count(learner):
    assert judged(learner, steps=300)["policy.acts"].verdict == "fail"


class NeverExplores(Learner):
    def noise(self):
        return 0


def test_an_actor_without_noise_fails_a_should():
    finding = judged(NeverExplores, clauses={"explore.noise"})["explore.noise"]
    assert (finding.verdict, finding.advisory) == ("fail", True)


class StaleWorker(Learner):
    def policy(self, step):
        return self.worker


class NeverLoaded(Learner):
    def policy(self, step):
        if step % 10 == 0 or step == self.first_update:
            self.worker = mlp(8, 2)
        return self.worker


class TargetActs(Learner):
    def policy(self, step):
        return self.target_actor


class SameSeed(Learner):
    def twins(self):
        return nn.ModuleList([torch.manual_seed(1) and mlp(10, 1) for _ in range(2)])


class FirstRowsOnly(Learner):
    def draw(self):
        return self.random.integers(self.first_update, size=self.batch_size)


class PointerSticks(Learner):
    def store(self, row, ended):
        self.rows[min(len(self.rows), 40) :] = [row]


class RebuiltEachEpisode(Learner):
    def store(self, row, ended):
        super().store(row, ended)
        if ended:
            self.optimisers[self.critics] = self.optimiser(self.critics)


class OneWalk(WanderingNoise):
    def noise(self):
        return super().noise()[0] * np.array([1.0, 0.5])


@pytest.mark.parametrize(
    ("learner", "clause", "words"),
    [
        (StaleWorker, "policy.acts", "a copy that is made once"),
        (NeverLoaded, "policy.acts", "never trained or refreshed"),
        (TargetActs, "policy.acts", "acting with the target actor"),
        (SameSeed, "critic.distinct", "a copy of the other"),
        (FirstRowsOnly, "data.new-rows", "none after the first 48 is drawn This matches sampling only"),
        (PointerSticks, "data.new-rows", "a write pointer that sticks"),
        (RebuiltEachEpisode, "optim.state", "building the optimiser anew"),
        (OneWalk, "explore.independent", "one number"),
    ],
)
def test_a_gross_fault_fails_its_own_clause(learner, clause, words):
    findings = judged(learner)
    assert not_passed(findings) == {clause: "fail"}
    assert words in f"{findings[clause].message} {findings[clause].diagnosis}"
