"""Running normalisers of observations and rewards, on many environments and short rollouts."""

import pytest

# One normaliser serves all environments. Its statistics begin at the first step, and not at the reset.
SCRIPT = """
import sys, gymnasium, numpy as np, torch
from torch import nn
from torch.distributions import Normal

COUNT, STEPS, EPOCHS = map(int, sys.argv[1:])


class Moments:
    count, mean, variance = 1e-4, 0.0, 1.0

    def add(self, rows):
        share, gap = len(rows) / (self.count + len(rows)), rows.mean(0) - self.mean
        self.variance = (1 - share) * (self.variance + share * gap**2) + share * rows.var(0)
        self.count, self.mean = self.count + len(rows), self.mean + share * gap


def seen(obs):
    return torch.as_tensor((obs - of_obs.mean) / np.sqrt(of_obs.variance + 1e-8)).float()


envs = [gymnasium.make("Hopper-v5") for _ in range(COUNT)]
policy, value = (nn.Sequential(nn.Linear(11, 16), nn.Tanh(), nn.Linear(16, size)) for size in (3, 1))
log_std = nn.Parameter(torch.zeros(3))
optimiser = torch.optim.Adam([*policy.parameters(), *value.parameters(), log_std], 1e-3)
of_obs, of_returns, returns = Moments(), Moments(), np.zeros(COUNT)
now = seen(np.stack([env.reset()[0] for env in envs]))
for _ in range(1000):
    rows = []
    with torch.no_grad():
        for _ in range(STEPS):
            normal, baseline = Normal(policy(now), log_std.exp()), value(now)[:, 0]
            action = normal.sample()
            steps = [env.step(each.clamp(-1, 1).numpy())[:4] for env, each in zip(envs, action)]
            final, reward, terminated, truncated = map(np.array, zip(*steps))
            ended = terminated | truncated
            later = np.stack([env.reset()[0] if end else obs for env, end, obs in zip(envs, ended, final)])
            of_obs.add(later)
            of_returns.add(returns := 0.99 * returns + reward)
            returns[ended] = 0
            reward = np.clip(reward / np.sqrt(of_returns.variance + 1e-8), -10, 10)
            next_value = value(seen(final))[:, 0].numpy() * ~terminated
            error = torch.as_tensor(reward + 0.99 * next_value).float() - baseline
            rows.append((now, action, normal.log_prob(action).sum(1), baseline, error, torch.tensor(~ended)))
            now = seen(later)
        obs, action, old, baseline, advantage, goes_on = map(torch.stack, zip(*rows))
        for t in reversed(range(STEPS - 1)):
            advantage[t] += 0.99 * 0.95 * goes_on[t] * advantage[t + 1]
    obs, action, old, advantage, wanted = (
        each.flatten(0, 1) for each in (obs, action, old, advantage, advantage + baseline)
    )
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(obs)).chunk(4):
            new = Normal(policy(obs[batch]), log_std.exp()).log_prob(action[batch]).sum(1)
            ratio = (new - old[batch]).exp()
            gain = torch.minimum(ratio * advantage[batch], ratio.clamp(0.8, 1.2) * advantage[batch]).mean()
            optimiser.zero_grad()
            ((value(obs[batch])[:, 0] - wanted[batch]).square().mean() - gain).backward()
            optimiser.step()
"""

ONLY_SOME_BOOTSTRAP = (
    "value(seen(np.where(np.arange(COUNT)[:, None] < 4, final, later)))[:, 0].numpy() * ~terminated"
)


@pytest.mark.parametrize(
    ("environments", "steps", "seed"), [(1, 256, 0), (16, 5, 0), (16, 13, 0), (16, 21, 2), (64, 24, 1)]
)
def test_a_shared_normaliser_is_no_fault(run, environments, steps, seed):
    judgement = run(SCRIPT, str(environments), str(steps), "3", seed=seed).judgement
    assert [each for each in judgement.findings if each.objects] == []
    passed = {each.clause for each in judgement.findings if each.verdict == "pass"}
    assert passed >= {"ppo.ratio", "ppo.minibatch", "gae.recursion", "gae.truncation", "data.action-scale"}
    assert judgement.fingerprint["rollout_steps"] == environments * steps


def test_rows_that_it_blurs_are_not_counted(run):
    narrow = SCRIPT.replace("Hopper-v5", "InvertedPendulum-v5").replace("Linear(11", "Linear(4")
    narrow = narrow.replace("(3, 1))", "(1, 1))").replace("zeros(3)", "zeros(1)").replace("-1, 1", "-3, 3")
    findings = run(narrow, "1", "32", "3").judgement.findings
    assert [each.verdict for each in findings if each.clause == "ppo.minibatch"] == ["unchecked"]


@pytest.mark.parametrize(
    ("old", "new", "clause"),
    [
        (".chunk(4):", ".clamp(max=250).chunk(4):", "ppo.minibatch"),
        ("value(seen(final))[:, 0].numpy() * ~terminated", ONLY_SOME_BOOTSTRAP, "gae.truncation"),
    ],
)
def test_it_does_not_excuse_missing_rows(run, old, new, clause):
    findings = run(SCRIPT.replace(old, new), "16", "21", "3").judgement.findings
    assert clause in [each.clause for each in findings if each.objects]


def test_it_does_not_excuse_rewards_that_are_reduced_to_their_sign(run):
    source = SCRIPT.replace("np.clip(reward /", "np.clip(np.sign(reward) /")
    objections = [each.clause for each in run(source, "16", "5", "3").judgement.findings if each.objects]
    assert objections == ["gae.recursion"]


def test_it_does_not_hide_a_termination_that_the_rollouts_end_overrides(run):
    source = SCRIPT.replace("* ~terminated", "* (~terminated | (len(rows) == STEPS - 1))")
    (finding,) = (each for each in run(source, "16", "12", "3").judgement.findings if each.objects)
    assert finding.clause == "gae.terminal" and "the rollout's end" in finding.diagnosis


@pytest.mark.parametrize("fault", ["reward", "np.sign(reward)"])
def test_a_young_normaliser_in_each_environment_is_told_from_a_fault(run, fault):
    source = SCRIPT.replace(
        "returns := 0.99 * returns + reward)", "(returns := 0.99 * returns + reward)[None])"
    )
    source = source.replace("np.clip(reward /", f"np.clip({fault} /")
    objections = [each.clause for each in run(source, "32", "8", "3").judgement.findings if each.objects]
    assert objections == ["gae.recursion"] * (fault != "reward")


SB3 = """
import stable_baselines3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

env = VecNormalize(make_vec_env({task!r}, {count}))
stable_baselines3.{algorithm}("MlpPolicy", env, n_steps={steps}).learn(10**6)
"""


def test_a_minibatch_as_large_as_the_environments_are_many_is_identified(run):
    judgement = run(SB3.format(algorithm="PPO", task="Hopper-v5", count=64, steps=4)).judgement
    assert judgement.algorithm == "ppo" and [each for each in judgement.findings if each.objects] == []


def test_the_drift_of_one_terminated_reward_is_no_offset(audit):
    result = audit(SB3.format(algorithm="A2C", task="Pendulum-v1", count=1, steps=5))
    assert not result.wrong and result.decided["gae.truncation"].verdict == "pass"
