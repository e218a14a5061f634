"""Each trial against adapters that are broken in one way, or that are right in an unusual one."""

import json
import sys
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rlconform.adapters import reference, sb3
from rlconform.subject import Unsupported
from rlconform.trials import TRIALS, actions, building, effects, hybrid, patching, state, statistics, training

UNRECORDED = [trial for trial in TRIALS if trial not in training.TRIALS]


def verdicts(findings, *wanted):
    return {clause for clause, finding in findings.items() if finding.verdict in wanted}


def assert_fails(findings, clause, words):
    assert verdicts(findings, "fail", "error") == {clause}
    assert findings[clause].verdict == "fail"
    assert words in f"{findings[clause].message} {findings[clause].diagnosis}"


def altering(base, option, change):
    """An adapter whose library takes `option` as `change(value)`."""

    class Altered(base):
        def __init__(self, make_env, config):
            super().__init__(make_env, replace(config, **{option: change(getattr(config, option))}))

    return Altered


@pytest.mark.parametrize("algorithm", reference.Agent.algorithms)
def test_the_reference_passes_every_trial(judge, algorithm):
    findings = judge(reference.Agent, algorithm, *UNRECORDED, seed=7)
    expected = set(findings)
    if algorithm in ("ppo", "a2c", "reinforce"):  # which have no replay
        expected.discard("data.relabel")
    if algorithm in ("sac-discrete", "td3-bc", "awac", "iql"):  # which have no worked case of a whole update
        expected.discard("stats.logged")
    own = ("config", "state", "stats", "hybrid", "data")
    assert verdicts(findings, "fail", "error") == set()
    assert verdicts(findings, "pass") >= {clause for clause in expected if clause.startswith(own)}


@pytest.mark.parametrize("algorithm", ["sac", "ppo", "crr"])
def test_an_adapter_that_does_nothing_passes_nothing(judge, algorithm):
    class Idle:
        algorithms = (algorithm,)

        def __init__(self, make_env, config):
            config.lend("options", {"seed": config.seed, "size": config.batch_size, "f": config.relabel})

        def learn(self, *_):
            pass

        save = load = to = update = learn

        def parameters(self):
            return {}

        def stats(self):
            return {}

    assert verdicts(judge(Idle, algorithm, *UNRECORDED), "pass", "fail") == set()


@pytest.mark.parametrize(
    ("algorithm", "option", "change", "words"),
    [
        ("ddpg", "learning_rate", lambda _: 3e-4, "first step at 0.0003"),
        ("ddpg", "critic_learning_rate", lambda _: None, "the critic took its first step at 1e-06"),
        ("ddpg", "hidden", lambda _: (16, 16), "hidden=(11, 13)"),
        ("ddpg", "critic_weight_decay", lambda _: 0.0, "the critic's step had no weight decay"),
        ("ddpg", "actor_optimizer", lambda _: "adam", "actor_optimizer=sgd"),
        ("ddpg", "gradient_steps", lambda steps: steps or 1, "gradient_steps=0 still trained"),
        ("ddpg", "warmup_steps", lambda _: 8, "warmup_steps=24"),
        ("ddpg", "warmup_steps", lambda _: 100, "with warmup_steps=8 and 20"),
        ("ddpg", "train_every", lambda _: 4, "train_every=12"),
        ("ddpg", "buffer_size", lambda size: size * 100, "buffer_size=12"),
        ("ddpg", "buffer_size", lambda size: min(size, 6), "buffer_size=28"),
        ("ddpg", "exploration_noise", lambda size: size**2, "exploration_noise=0.2"),
        ("ddpg", "max_action", lambda _: None, "identical actions and updates"),
        ("ppo", "epochs", lambda _: 1, "epochs=3"),
        ("ppo", "num_envs", lambda _: 1, "one environment was stepped"),
    ],
)
def test_an_option_without_its_effect_is_named(judge, monkeypatch, algorithm, option, change, words):
    monkeypatch.setattr(effects, "EFFECTS", {option: effects.EFFECTS[option]})
    findings = judge(altering(reference.Agent, option, change), algorithm, effects.effects)
    assert_fails(findings, "config.effect", words)


@pytest.mark.parametrize("algorithm", ["td3", "dqn", "iql"])
def test_the_critics_loss_must_change_when_asked(judge, monkeypatch, algorithm):
    def half_squared(q, target):
        return (q - target).square().mean(-1).sum(0) / 2  # which Huber's equals on small errors

    def huber(q, target):
        return sum(torch.nn.functional.huber_loss(each, target) for each in q)

    class Choosing(reference.Agent):
        def __init__(self, make_env, config):
            super().__init__(make_env, config)
            self.loss = huber if config.critic_loss == "huber" else half_squared

        def learn(self, steps):
            for name, module in list(sys.modules.items()):
                if name.startswith("rlreference.") and hasattr(module, "critic_loss"):
                    monkeypatch.setattr(module, "critic_loss", self.loss)
            super().learn(steps)

    monkeypatch.setattr(effects, "EFFECTS", {"critic_loss": effects.EFFECTS["critic_loss"]})
    assert judge(Choosing, algorithm, effects.effects)["config.effect"].verdict == "pass"
    findings = judge(altering(Choosing, "critic_loss", lambda _: None), algorithm, effects.effects)
    assert_fails(findings, "config.effect", "critic_loss=huber and squared gave identical")


def test_an_option_that_the_adapter_leaves_unread_is_not_tried(judge):
    finding = judge(sb3.Agent, "ddpg", effects.effects)["config.effect"]
    assert finding.verdict == "pass"
    assert "critic_weight_decay" in finding.message
    assert "max_action" not in finding.message


def test_noise_between_runs_is_no_evidence_of_an_effect(judge, monkeypatch):
    seeds = iter(range(100))
    monkeypatch.setattr(effects, "EFFECTS", {"dropout": effects.EFFECTS["dropout"]})
    unseeded = altering(reference.Agent, "seed", lambda _: next(seeds))
    assert judge(unseeded, "ddpg", effects.effects)["config.effect"].verdict == "unchecked"
    assert_fails(judge(unseeded, "ddpg", state.seeding), "state.seed", "two runs with one seed differ")


def test_a_constant_seed_fails(judge):
    findings = judge(altering(reference.Agent, "seed", lambda _: 5), "sac", state.seeding)
    assert_fails(findings, "state.seed", "identical runs")


def test_a_library_that_trains_after_every_step_is_still_tried(judge, monkeypatch):
    schedule = ("warmup_steps", "train_every", "gradient_steps", "buffer_size", "noise_process")
    monkeypatch.setattr(effects, "EFFECTS", {option: effects.EFFECTS[option] for option in schedule})

    def every_step(steps):
        if steps != 1:
            raise Unsupported("it trains after every step")
        return steps

    findings = judge(altering(reference.Agent, "train_every", every_step), "ddpg", effects.effects)
    assert findings["config.effect"].verdict == "pass"
    assert "not tried: train_every" in findings["config.effect"].message


@pytest.mark.parametrize(
    ("algorithm", "option", "words"),
    [("sac", "batch_size", "batches of 18 rows"), ("ppo", "rollout_steps", "collected 72 steps")],
)
def test_a_batch_of_another_size_fails(judge, algorithm, option, words):
    findings = judge(altering(sb3.Agent, option, lambda size: 3 * size), algorithm, building.batch)
    assert_fails(findings, "config.batch", words)


def test_a_builder_that_lets_the_later_size_win_fails(judge):
    class Lenient(reference.Agent):
        @classmethod
        def build(cls, make_env, recipe):
            return super().build(make_env, replace(recipe, own_batch_size=None))

    assert_fails(judge(Lenient, "sac", building.batch), "config.batch", "set twice was accepted")


def test_a_preset_that_does_not_build_fails(judge):
    class Stale(reference.Agent):
        presets = {"sac": ("fast", "removed")}  # noqa: RUF012

    assert_fails(judge(Stale, "sac", building.presets), "config.presets", "building the preset 'removed'")


def test_a_change_deep_in_the_callers_settings_is_found(judge):
    class Writing(reference.Agent):
        def __init__(self, make_env, config):
            super().__init__(make_env, config)
            self.settings = config.lend(
                "options", {"net": {"sizes": [8, 8]}, "rng": np.random.default_rng(0)}
            )

        def learn(self, steps):
            self.settings["rng"].random()
            self.settings["net"]["sizes"][1] = 4
            super().learn(steps)

    finding = judge(Writing, "ddpg", building.no_mutation)["config.no-mutation"]
    assert (finding.verdict, finding.message) == ("fail", "options['net']['sizes'][1] went from 8 to 4")


def forget_moments(agent):
    agent.optimisers()["critic_optimiser"].state.clear()


def forget_targets(agent):
    agent.target_critics.load_state_dict(agent.critics.state_dict())


def reset_temperature(agent):
    next(agent.temperature.parameters()).data.zero_()


def orphan_temperature(agent):
    name, old = next(agent.temperature.named_parameters())
    setattr(agent.temperature, name, torch.nn.Parameter(old.detach().clone()))


@pytest.mark.parametrize(("member", "trial"), [("load", state.resume), ("to", state.device)])
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (forget_moments, "lost its moments"),
        (forget_targets, "changed target_critic1"),
        (reset_temperature, "changed log_alpha"),
        (orphan_temperature, "holds the old one"),
    ],
)
def test_state_that_is_lost_is_named(judge, member, trial, damage, words):
    def damaged(self, argument):
        getattr(reference.Agent, member)(self, argument)
        damage(self.agent)

    lossy = type("Lossy", (reference.Agent,), {member: damaged})
    assert_fails(judge(lossy, "sac", trial), trial.name, words)


def test_losing_only_the_phase_of_a_delay_is_a_failed_should(judge):
    class Restarting(reference.Agent):
        def load(self, folder):
            super().load(folder)
            self.agent.updates += 1

    finding = judge(Restarting, "td3", state.resume)["state.resume"]
    assert (finding.verdict, finding.advisory) == ("fail", True)


@pytest.mark.parametrize("head_start", [0, 1])
def test_a_lost_count_of_updates_shows_at_either_parity(judge, head_start):
    class Forgetful(reference.Agent):
        def __init__(self, make_env, config):
            super().__init__(make_env, config)
            self.agent.updates = head_start

        def load(self, folder):
            super().load(folder)
            self.agent.updates = 0

    finding = judge(Forgetful, "td3", state.resume)["state.resume"]
    assert (finding.verdict, finding.advisory) == ("fail", True)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this is what happens without a GPU")
def test_a_dtype_move_says_that_it_was_one(judge):
    assert (
        "no GPU here, a move to float64"
        in judge(reference.Agent, "td3", state.device)["state.device"].message
    )
    assert judge(sb3.Agent, "td3", state.device)["state.device"].verdict == "unchecked"


def test_a_move_that_does_nothing_fails(judge):
    class Staying(reference.Agent):
        def to(self, target):
            pass

    assert_fails(judge(Staying, "ppo", state.device), "state.device", "left actor, value behind")


@pytest.mark.parametrize(
    ("algorithm", "name", "instead"),
    [
        ("sac", "actor_loss", "critic_loss"),
        ("sac", "q_mean", "y_mean"),
        ("td3", "q_max", "q_abs_mean"),
        ("ppo", "value_loss", "actor_loss"),
        ("ddpg", "average_return", "success_rate"),
    ],
)
def test_a_statistic_under_the_wrong_name_is_diagnosed(judge, algorithm, name, instead):
    class Mislabelling(reference.Agent):
        def stats(self):
            stats = super().stats()
            return stats | {name: stats[instead]} if instead in stats else stats

    assert_fails(judge(Mislabelling, algorithm, statistics.logged), "stats.logged", f"logging {instead}")


@pytest.mark.parametrize("algorithm", ["sac", "td3", "ppo"])
def test_evaluating_in_other_units_than_training_fails(judge, algorithm):
    class Shifted(sb3.Agent):
        def act(self, obs):
            space = self.env.action_space
            actions = super().act(obs)
            return space.high + 0 * actions if algorithm == "ppo" else self.model.policy.scale_action(actions)

    assert_fails(judge(Shifted, algorithm, actions.action_scale), "data.action-scale", "where training")


def test_an_act_that_returns_nan_is_an_error(judge):
    class Diverged(reference.Agent):
        def act(self, obs):
            return np.nan * super().act(obs)

    assert judge(Diverged, "sac", actions.action_scale)["data.action-scale"].verdict == "error"


@pytest.mark.parametrize(
    ("wrap", "words"),
    [
        (lambda f: None, "never called"),
        (lambda f: lambda obs, action, *rest: f(obs, action + 1, *rest), "where the environment got"),
        (lambda f: lambda *rows: f(*rows[:3], rows[3][:, None]), "shape (8, 1)"),
        (lambda f: lambda *rows: 0 * f(*rows), "discarding its result"),
    ],
)
def test_a_misused_reward_function_fails(judge, wrap, words):
    assert_fails(
        judge(altering(reference.Agent, "relabel", wrap), "sac", actions.relabel), "data.relabel", words
    )


@pytest.mark.parametrize(
    ("clause", "method", "fault", "words"),
    [
        ("hybrid.dims", "dims", lambda right: (right()[0],) * 3, "should number"),
        (
            "hybrid.slicing",
            "log_prob",
            lambda right, o, s, a: right(o, s[:1].expand_as(s), a),
            "log-std entry 0",
        ),
        ("hybrid.log-prob", "log_prob", lambda right, *args: right(*args)[:, None], "should have shape"),
        ("hybrid.entropy", "entropy", lambda right, *args: 2 * right(*args), "entropy"),
        ("hybrid.sample", "sample", lambda right, o, s: right(o, 2 * s + 1), "deviation"),
    ],
)
def test_a_hybrid_fault_fails_its_own_clause_alone(judge, clause, method, fault, words):
    def faulty(self, *args):
        right = getattr(super(variant, self), method)
        return right(*args) if clause == "hybrid.slicing" and len(self.space) == 1 else fault(right, *args)

    variant = type("Faulty", (reference.Distribution,), {method: faulty})
    adapter = type("Agent", (reference.Agent,), {"distributions": (reference.Distribution, variant)})
    assert_fails(judge(adapter, "ppo", hybrid.distribution), clause, words)


@pytest.mark.parametrize(
    ("restores", "words"), [("never", "its context ended"), ("on success", "an exception"), ("always", None)]
)
def test_a_patch_must_be_undone_however_its_context_ends(judge, monkeypatch, restores, words):
    original = json.JSONDecoder.decode
    monkeypatch.setattr(json.JSONDecoder, "decode", original)

    @contextmanager
    def patch():
        json.JSONDecoder.decode = lambda *args: original(*args)
        try:
            yield
            if restores == "on success":
                json.JSONDecoder.decode = original
        finally:
            if restores == "always":
                json.JSONDecoder.decode = original

    findings = judge(SimpleNamespace(patch=patch), "ppo", patching.restore)
    if words:
        assert_fails(findings, "hybrid.restore", words)
        assert "json.decoder.JSONDecoder.decode" in findings["hybrid.restore"].message
    else:
        assert findings["hybrid.restore"].verdict == "pass"
