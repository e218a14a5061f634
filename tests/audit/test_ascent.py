"""`maximize=True` on an objective is the same training as the default on its negative."""

import pytest

TD3 = ("(self.policy.parameters(), 1e-3)", "(self.policy.parameters(), 1e-3, maximize=True)")
REINFORCE = ("(policy.parameters(), 1e-3)", "(policy.parameters(), 1e-3, maximize=True)")
ALPHA = ("[log_alpha], lr=1e-3", "[log_alpha], lr=1e-3, maximize=True")
SAC = [("next_obs, done))", "next_obs, terminated))")]
CASES = {
    "td3_with_classes.py": ([], TD3, ("(-self.twins(state", "(self.twins(state"), "actor.objective"),
    "reinforce.py": ([], REINFORCE, ("loss.backward()", "(-loss).backward()"), "pg.weight"),
    "train_sac.py": (SAC, ALPHA, ("-(log_alpha *", "(log_alpha *"), "temperature.loss"),
}


@pytest.mark.parametrize("script", CASES)
def test_maximising_is_right_for_an_objective_and_wrong_for_a_loss(audit, source_of, script):
    mends, maximise, negate, clause = CASES[script]
    right = audit(source_of(script, *mends, maximise, negate))
    assert not right.wrong and right.decided[clause].verdict == "pass"
    assert audit(source_of(script, *mends, maximise)).wrong[clause].verdict == "fail"
