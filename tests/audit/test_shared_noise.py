"""One draw of exploration noise for all environments is one fault, and a small sample of the noise."""

import pytest

SCRIPT = """
import numpy as np, stable_baselines3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise, VectorizedActionNoise


class Shared(VectorizedActionNoise):
    def __call__(self):
        return np.tile(self.noises[0](), (self.n_envs, 1))


noise = Shared(NormalActionNoise(np.full(3, {mean}), np.full(3, 0.1)), 40)
env, networks = make_vec_env("Hopper-v5", 40), dict(net_arch=[16])
agent = stable_baselines3.TD3("MlpPolicy", env, action_noise=noise, batch_size=64, policy_kwargs=networks)
agent.learn(10**6)
"""


@pytest.mark.parametrize(("mean", "others"), [(0.0, set()), (0.3, {"explore.noise"})])
def test_a_shared_draw_counts_once(run, mean, others):
    findings = run(SCRIPT.format(mean=mean)).judgement.findings
    assert {each.clause for each in findings if each.objects} == {"explore.independent", *others}
