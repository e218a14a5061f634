"""Noisy layers, and REINFORCE that steps after each row."""

import pytest

NOISY = (
    (
        'env = gym.make("CartPole-v1")\n',
        """env = gym.make("CartPole-v1")


class Noisy(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.spreads = nn.ParameterList(torch.full_like(each, 0.05) for each in (self.weight, self.bias))

    def forward(self, x):
        pairs = zip((self.weight, self.bias), self.spreads)
        parts = [mean + spread * torch.randn_like(mean) if self.training else mean for mean, spread in pairs]
        return nn.functional.linear(x, *parts)


""",
    ),
    ("nn.Linear(16, 2))", "Noisy(16, 2))"),
)
FIRST_WITHOUT_NOISE = ("memory = []\n", "memory = []\nq.eval()(torch.zeros(4))\nq.train()\n")
ROW_BY_ROW = (
    """    choices = torch.distributions.Categorical(logits=policy(torch.tensor(np.array(observations))))
    log_probs = choices.log_prob(torch.tensor(actions))
    loss = -(log_probs * returns).sum()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
""",
    """    for seen, taken, weight in zip(observations, actions, returns):
        optimiser.zero_grad()
        (-weight * policy(torch.tensor(seen)[None]).softmax(1)[0, taken].log()).backward()
        optimiser.step()
""",
)


def verdicts(result):
    return {each.clause: each.verdict for each in result.judgement.findings}


def objections(result):
    return {each.clause for each in result.judgement.findings if each.objects}


@pytest.mark.parametrize("edits", [(), [FIRST_WITHOUT_NOISE]], ids=["always noisy", "first without noise"])
def test_a_noisy_network_is_one_network_with_a_target(run, source_of, edits):
    result = run(source_of("dqn.py", *NOISY, *edits))
    assert result.judgement.algorithm == "dqn" and not objections(result)
    assert {verdicts(result)[clause] for clause in ("sync.initial", "sync.polyak", "sync.period")} == {"pass"}


def test_a_target_whose_spreads_are_never_copied_fails(run, source_of):
    means = "{k: v for k, v in q.state_dict().items() if 'spreads' not in k}, strict=False"
    assert objections(run(source_of("dqn.py", *NOISY, ("q.state_dict()", means)))) == {"sync.polyak"}


def test_a_step_after_each_row_is_reinforce(run, source_of):
    result = run(source_of("reinforce.py", ROW_BY_ROW))
    assert not objections(result) and verdicts(result)["pg.objective"] == "pass"


def test_it_must_still_score_the_action_that_was_taken(run, source_of):
    assert "pg.objective" in objections(
        run(source_of("reinforce.py", ROW_BY_ROW, ("[0, taken]", "[0, 1 - taken]")))
    )
