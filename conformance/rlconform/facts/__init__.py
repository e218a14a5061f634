"""Measurements of a recording. They judge nothing: each gives its value, or raises `NotSeen`.

Bootstrapped targets and ascending actors' gradients are read on every taped update. Questions about a loss's
form are put to the first and last update of each distinct arithmetic.

- The critic's target y is the Q at which the loss's gradient vanishes. This holds for any scale or reduction,
  and for Huber's loss. An exact linear fit of y to the reward, the next values and log π gives its parts.
- To see a minimum, the twins' outputs are made to cross. Lowering both to their minimum must not change y. A
  critic that is asked twice counts once.
- log π is compared with the density of the subject's own sampling code, on outputs that bend tanh, and in
  float32 at a mean of ±10.
- The actor's gradient is compared with the full derivative of the objective, which ignores every `detach`.
  Every row must agree, to within what a float32 replay shows to be rounding.
- PPO's log-ratio is replayed at the collecting policy's outputs, where it must be 0, and at nudged ones,
  where it must follow the density of the sampling code.
- PPO's advantage is minus the loss's slope at a ratio of 1, and sweeping the ratio shows the clip. CRR's
  weight is minus the slope at log π, and is set beside the advantage that the critics' outputs give.
- Under GAE each row obeys A = r + γV′ − V + γλA′ with its neighbour's observed advantage, so an error stays
  on the row where it is made. Later epochs use the same numbers, or those that newer values give.
- Each recurrent state is traced to the observation that made it. Before any step, training must reproduce
  acting's outputs.
- Between two optimiser steps, every sampled element of a target moves by τ times its distance from the online
  one. Each `.grad` is traced from the backward passes that filled it to the step that used it.
"""

from rlconform.facts.catalogue import Facts
from rlconform.facts.gaps import NotApplicable, NotSeen

__all__ = ["Facts", "NotApplicable", "NotSeen"]
