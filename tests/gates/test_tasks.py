"""The suite's side of a gate: its environments, its data, its faults and its shipped calibrations."""

import copy
import dataclasses

import msgspec
import numpy as np
import pytest
import torch

from rlconform.errors import UsageError
from rlconform.gates.calibration import (
    SHIPPED,
    choose_threshold,
    error_rates,
    looks_for,
    read_calibration,
    worst_errors,
)
from rlconform.gates.campaign import resumable_folder
from rlconform.gates.environments import Course
from rlconform.gates.faults import FAULTS, faults_for, planted
from rlconform.gates.jobs import Job, Seed, Setup
from rlconform.gates.judging import Question, answer
from rlconform.gates.learner import config_for
from rlconform.gates.presets import CLASSIC, GATES, OPTIONS, PRESETS
from rlconform.gates.tables import validation_table
from rlconform.gates.training import Training
from rlconform.subject import Config
from rlreference import fast

SHORT = {"warmup_steps": 20, "train_every": 20, "gradient_steps": 4, "rollout_steps": 20, "batch_size": 10}


def shortened(preset, **changes):
    options = {
        **preset.options,
        **SHORT,
        "epochs": 3,
        "learning_rate": 0.03,
        "buffer_size": 100,
        "hidden": [16],
        **{name: 2 for name in preset.options if name == "target_period"},
    }
    return msgspec.structs.replace(
        preset, **{"steps": 60, "episode_steps": 8, "curve_points": 1, "options": options, **changes}
    )


def test_gate_options_are_those_that_the_suite_and_the_batched_reference_share():
    assert OPTIONS.keys() == {field.name for field in dataclasses.fields(fast.Settings)}
    assert OPTIONS.keys() <= {field.name for field in dataclasses.fields(Config)}


def test_a_gate_asks_for_the_critic_loss_that_it_was_calibrated_on():
    job = Job(subject="sb3", preset=PRESETS["dqn"], seeds=(0,))
    assert config_for(job, Course(job.preset)).critic_loss == "squared"


@pytest.mark.parametrize("preset", [*GATES, CLASSIC], ids=lambda preset: preset.name)
def test_a_shipped_calibration_is_of_the_present_preset_and_is_published(preset, pytestconfig):
    calibration = read_calibration(SHIPPED / f"{preset.name}.json")
    assert calibration.preset == preset
    assert calibration.validation.keys() == {"reference", *faults_for(preset)}
    assert validation_table(calibration) in (pytestconfig.rootpath / "reports/gates/README.md").read_text()
    if preset is not CLASSIC:
        assert calibration.threshold == choose_threshold(calibration.setting)
        assert len(calibration.validation["reference"]) >= 100
        assert max(worst_errors(error_rates(calibration, looks_for(preset)))) < 0.01


@pytest.mark.parametrize("preset", GATES, ids=lambda preset: preset.name)
def test_each_fault_changes_what_is_learned_and_is_then_removed(preset, monkeypatch):
    data = Course(preset).dataset()
    monkeypatch.setattr(Course, "dataset", lambda course: data)
    short = shortened(preset, episode_steps=13 if preset.task == "CartPole-v1" else 8)  # for the pole to fall

    def learned(fault):
        with planted(fault):
            learner = Training(Job(subject="reference", preset=short, seeds=(0,)), None)._learner()
            learner.learn(60)
        return learner._population.actor.weights

    sound = learned(None)
    assert [fault for fault in faults_for(preset) if torch.equal(learned(fault), sound)] == []
    assert torch.equal(learned(None), sound)


def test_every_fault_belongs_to_a_gate():
    assert {fault for preset in GATES for fault in faults_for(preset)} == FAULTS.keys()


def test_the_hybrid_task_needs_both_parts_to_agree():
    env = Course(PRESETS["ppo-hybrid"]).evaluation_env()
    forces = [env.action({"force": [force], "motor": motor})[0] for force in (-2.0, 2.0) for motor in (0, 1)]
    assert forces == [-2, 0, 0, 2]


def test_the_offline_data_is_whole_episodes_inside_the_bounds():
    data = Course(PRESETS["crr"]).dataset()
    ended = data["terminated"] | data["truncated"]
    assert ended[-1]
    assert np.array_equal(data["obs"][1:][~ended[:-1]], data["next_obs"][:-1][~ended[:-1]])
    assert np.abs(data["action"]).max() < 3


def test_normalisation_is_shared_by_copies_and_returns_stay_raw():
    course = Course(msgspec.structs.replace(PRESETS["ppo"], normalise=True, episode_steps=3))
    env = copy.deepcopy(course).training_env()
    env.reset(seed=0)
    raw = [env.unwrapped._get_obs()]
    for _ in range(3):
        obs, reward, *_ = env.step(np.float32([0.1]))
        raw.append(env.unwrapped._get_obs())
    assert obs == pytest.approx((raw[-1] - np.mean(raw, 0)) / np.sqrt(np.var(raw, 0) + 1e-4 / 4), rel=0.01)
    assert reward == pytest.approx(1 / np.std([1, 1.99, 2.9701]), rel=1e-3)
    assert (course.steps, course.episode_returns) == (3, [3.0])


@pytest.mark.parametrize("name", ["ppo-hopper", "sac-hopper"])
def test_a_long_run_of_the_reference_resumes_from_its_checkpoint(name, tmp_path, monkeypatch):
    job = Job(subject="reference", preset=shortened(PRESETS[name], curve_points=3), seeds=(0, 1))
    first = Training(job, tmp_path).run()
    assert [path.name for path in tmp_path.iterdir()] == ["step-000000000040"]
    resumed, taught = Training(job, tmp_path), []
    monkeypatch.setattr("rlconform.gates.batched.Batched.learn", lambda learner, steps: taught.append(steps))
    monkeypatch.setattr("rlconform.gates.training._SCORE_EPISODES", 3)
    for before, after in zip(first, resumed.run(), strict=True):
        # Untaught since the checkpoint, it scores exactly what it did then.
        assert after.curve == [*before.curve[:2], (60, before.curve[1][1])]
    assert taught == [20]


@pytest.mark.parametrize(
    ("score", "alpha", "verdict"),
    [
        (81.0, 0.5, "pass"),
        (80.0, 0.5, "fail"),
        (900.0, 1.0, "fail"),
        (900.0, None, "inconclusive"),
        (None, None, "fail"),
    ],
)
def test_the_classic_gate_wants_a_return_over_80_and_alpha_moved(score, alpha, verdict):
    setup = Setup(versions={}, notes=(), hardware="")
    question = Question(setup, CLASSIC, read_calibration(SHIPPED / "sac-classic.json"))
    assert answer(question, lambda groups: [[Seed(seed=0, score=score, alpha=alpha)]]).verdict == verdict


def test_only_an_interrupted_run_keeps_its_folder(tmp_path):
    with pytest.raises(UsageError), resumable_folder(tmp_path / "state", "a") as kept:
        raise UsageError
    with (
        resumable_folder(tmp_path / "state", "b") as other,
        resumable_folder(tmp_path / "state", "a") as again,
    ):
        assert again == kept != other
    assert not (tmp_path / "state").exists()
