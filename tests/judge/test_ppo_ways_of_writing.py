"""One small PPO under edits: a right one has every core clause decided, a wrong one fails one clause."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from rlconform.checks import judge
from rlconform.evidence import Recorder
from rlconform.spec import clauses_for

SOURCE = Path(__file__).with_name("small_ppo.py").read_text(encoding="utf-8")

EPOCH = "            for rows in torch.randperm"
APPRAISED = "        advantage, target = appraise(obs, *outcome)\n"
ONE_STEP = ("target = advantage + baseline", "target = errors + baseline")
TO_GO = ("target = advantage + baseline", "target = summed(errors, goes_on, GAMMA) + baseline")
STANDARDISED = (
    "gain = advantage[rows]",
    "gain = (advantage[rows] - advantage[rows].mean()) / advantage[rows].std()",
)
RESCALED = "mean, spread = 0.7 * mean + 0.3 * target.mean().item(), 0.7 * spread + 0.5 * target.std().item()"
NORMALISED_REWARDS = (
    "    now = env.reset()[0]\n",
    "    env = gymnasium.wrappers.NormalizeReward(env)\n    now = env.reset()[0]\n",
)
MOVING_NORMALISER = (
    ("actor(obs)", "actor((obs - shift) / 1.1)"),
    ("    now = env.reset()[0]\n", "    now, shift = env.reset()[0], 0.0\n"),
    (APPRAISED, f"        shift += 0.05\n{APPRAISED}"),
)
NO_ADVANTAGE_AT_LIMIT = (
    "        advantage = summed",
    "        errors *= 1 - truncated * (1 - terminated)\n        advantage = summed",
)

RIGHT = {
    "one-step targets": ([ONE_STEP, STANDARDISED], {"value-target": "one-step"}),
    "one-step targets from the present values": (
        [
            (
                "(target[rows] - mean) / spread",
                "(outcome[0] + GAMMA * (1 - outcome[2]) * value(outcome[1]).detach())[rows]",
            )
        ],
        {"value-target": "one-step"},
    ),
    "reward-to-go of normalised rewards": ([TO_GO, NORMALISED_REWARDS], {"value-target": "reward-to-go"}),
    "unequal clips": ([("0.8, 1.2", "0.8, 1.28")], {"clip-limits": "unequal"}),
    "every advantage positive": ([("errors = reward", "errors = reward + 5")], {"clip-limits": "equal"}),
    "a narrow Gaussian": ([("-0.5", "-10.0")], {}),
    "a running value normaliser": ([(APPRAISED, f"{APPRAISED}        {RESCALED}\n"), STANDARDISED], {}),
    "values and their normaliser renewed in each epoch": (
        [(EPOCH, f"    {APPRAISED}            {RESCALED}\n{EPOCH}"), STANDARDISED, ("\n" + APPRAISED, "\n")],
        {"advantage-refresh": "each-epoch"},
    ),
    "advantages from the present values": (
        [("gain = advantage[rows]", "gain = target[rows] - value(obs[rows]).detach()")],
        {"advantage-refresh": "each-epoch"},
    ),
    "one step on each rollout": ([("64, 32, 2", "64, 64, 1"), ("old[rows]", "log_prob.detach()")], {}),
    "a summed objective": ([("* gain).mean()", "* gain).sum()")], {"advantage-normalisation": "none"}),
    "a value clip that computes V again": (
        [
            ("error.square().mean()", "error.square().maximum((held - target[rows]).square()).mean()"),
            (
                "                optimiser.zero_grad()",
                "                before = (target - advantage)[rows]\n"
                "                held = before + (value(obs[rows]) - before).clamp(-0.2, 0.2)\n"
                "                optimiser.zero_grad()",
            ),
        ],
        {"value-clip": "pessimistic"},
    ),
    "minibatches of four": ([("64, 32, 2", "64, 4, 1")], {}),
    "old probabilities normalised anew": (
        [
            *MOVING_NORMALISER,
            (APPRAISED, f"{APPRAISED}        old = policy(obs).log_prob(action).sum(-1).detach()\n"),
        ],
        {},
    ),
    "errors that pass through a fixed filter": (
        [("= summed(errors, goes", "= summed(torch.conv1d(errors[None], torch.ones(1, 1, 1))[0], goes")],
        {},
    ),
    "a reset at the rollout's end": ([(APPRAISED, f"{APPRAISED}        now = env.reset()[0]\n")], {}),
}

SHOULD, MUST = True, False
WRONG = {
    "a normaliser that moves": (MOVING_NORMALISER, "ppo.ratio", SHOULD),
    "training on raw observations": (
        [("policy(torch.tensor(now))", "policy(torch.tensor(now) / 1.1)")],
        "ppo.ratio",
        MUST,
    ),
    "one old probability lost in the last rollout": (
        [
            ("for _ in range(2)", "for turn in range(2)"),
            (APPRAISED, f"{APPRAISED}        old[40] *= turn < 1\n"),
        ],
        "ppo.ratio",
        MUST,
    ),
    "no clip after the first epoch": (
        [("ratio.clamp(0.8, 1.2)", "(ratio if _epoch else ratio.clamp(0.8, 1.2))")],
        "ppo.clip",
        MUST,
    ),
    "a log-std outside the optimiser": ([("(), log_std]", "()]")], "ppo.clip", SHOULD),
    "a clip that ends below 1": ([("0.8, 1.2", "0.8, 0.8"), STANDARDISED], "ppo.clip", MUST),
    "an entropy penalty from a second pass": (
        [
            ("Normal(actor(obs), log_std.exp())", "Normal((out := actor(obs)), (out / 4).exp())"),
            ("- objective)", "- objective + 0.01 * policy(obs[rows]).entropy().sum(-1).mean())"),
        ],
        "ppo.entropy",
        MUST,
    ),
    "no trace": ([("GAMMA * LAMBDA", "0")], "gae.recursion", SHOULD),
    "one reward of each rollout doubled": (
        [
            (
                APPRAISED,
                f"        outcome[0][(outcome[0] * (outcome[2] + outcome[3] == 0)).nonzero()[10]] *= 2\n"
                f"{APPRAISED}",
            )
        ],
        "gae.recursion",
        MUST,
    ),
    "advantages blurred after the first epoch": (
        [("gain = advantage[rows]", "gain = (advantage + _epoch * 0.3 * advantage.roll(1))[rows]")],
        "gae.recursion",
        MUST,
    ),
    "shuffled advantages beside one-step targets": (
        [ONE_STEP, ("return advantage, target", "return advantage.flip(0), target"), STANDARDISED],
        "ppo.alignment",
        MUST,
    ),
    "no advantage at a time limit, with one-step targets": (
        [ONE_STEP, NO_ADVANTAGE_AT_LIMIT],
        "gae.truncation",
        SHOULD,
    ),
    "one-step targets without a terminal mask": (
        [("target = advantage + baseline", "target = reward + GAMMA * value(next_obs)")],
        "gae.returns",
        MUST,
    ),
    "a normalised reward lost at termination": (
        [
            NORMALISED_REWARDS,
            ("errors = reward", "errors = reward * (1 - terminated + terminated * truncated)"),
        ],
        "gae.terminal",
        MUST,
    ),
    "a reset at the rollout's end, and no bootstrap": (
        [(APPRAISED, f"        now, outcome[2][-1] = env.reset()[0], 1\n{APPRAISED}")],
        "gae.truncation",
        MUST,
    ),
    "gradient through the value target": (
        [
            (
                "error = critic(obs[rows])[:, 0] - (target[rows] - mean) / spread",
                "error = (value(obs) - outcome[0] - GAMMA * (1 - outcome[2]) * value(outcome[1]))[rows]",
            )
        ],
        "ppo.value",
        MUST,
    ),
}


def judged(edits):
    source, script = SOURCE, {"gymnasium": gymnasium}
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    torch.manual_seed(0)
    exec(source, script)
    with Recorder(lambda: None) as recorder:
        script["train"](recorder.probe(spaces.Box(-np.inf, np.inf, (10,)), spaces.Box(-1, 1, (2,))))
    return judge(recorder.recording)


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_ppo_has_every_core_clause_decided(name):
    edits, dialect = RIGHT[name]
    judgement = judged(edits)
    assert [finding for finding in judgement.findings if finding.objects] == []
    decided = {f.clause for f in judgement.findings if f.verdict in ("pass", "inapplicable")}
    assert {clause.id for clause in clauses_for("ppo") if clause.core} <= decided
    assert dialect.items() <= judgement.dialect.items()


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_ppo_fails_its_own_clause_alone(name):
    edits, clause, advisory = WRONG[name]
    objections = [finding for finding in judged(edits).findings if finding.objects]
    assert [(finding.clause, finding.advisory) for finding in objections] == [(clause, advisory)]
