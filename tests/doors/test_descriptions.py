import pytest

from rlconform.descriptions import describe_failure

PERIOD = "the target critic should be updated every 3 gradient steps, and is every {}"
SHARED = "{} of the target critic's {} weight tensors are the online critic's own memory"


def describe(message):
    return describe_failure(message, "", should=False)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("82 of 82 truncated rows", "75 of 1,076 truncated rows; for one, expected 1.078, saw -6e-05"),
        ("such as [ 0.603  3.389 -0.443] for", "such as [-1.   0.5  nan] for"),
        (
            "the targets should be (0.25, 0.2); saw (0.3, 1e-06)",
            "the targets should be (0.25, 0.2); saw (0.3, 0)",
        ),
        ("changed log_alpha from -0.0400 to 0.0000", "changed log_alpha from 0.1202 to 0.0000"),
        ("<Net at 0x7f3a> in '/tmp/a1/agent.pt'", "<Net at 0x55e0> in '/var/tmp/zz/agent.pt'"),
        (SHARED.format(6, 6), SHARED.format(8, 8)),
        ("γ = 0.87 and λ = -3.832e-09", "γ = 0.8701 and λ = 4e-08"),
    ],
)
def test_what_changes_with_the_seed_or_the_machine_is_left_out(one, other):
    assert describe(one) == describe(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (PERIOD.format(1), PERIOD.format(12)),
        (
            "γ was set to 0.87, and the target discounts by 1",
            "γ was set to 0.87, and the target discounts by 0.7",
        ),
        ("the target weights the reward by -1", "the target weights the reward by -2"),
        ("loading changed critic1", "loading changed critic2"),
        ("the optimiser moves critic 1 up", "the optimiser moves critic 2 up"),
        ("targets should lie in [-0.6, 0.6]", "targets should lie in [-inf, 0]"),
        (SHARED.format(6, 6), SHARED.format(2, 6)),
    ],
)
def test_what_tells_two_faults_apart_is_kept(one, other):
    assert describe(one) != describe(other)
