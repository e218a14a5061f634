"""What a training run did: each step, each network's rows, each gradient, each change of a weight.

- Steps. Episodes end by termination, truncation or both. Half of the probe's rewards are zero and the rest
  within ±1, or ±1.6 in some trials. A picture is nine flat fields, which a crop, shift or rescaling leaves
  readable.
- Rows. `catalogue.py` recognises an observation where it enters torch, by its bytes or those of the columns
  that are kept. One that was normalised outside torch is the nearest, after undoing running statistics or a
  scale and shift for each column. Discrete states are known by their order, or made unique in a second run.
  `provenance.py` carries a row's number through indexing, joins, augmentation, convolutions, attention and
  recurrent layers.
- Passes. `passes.py` finds a network's outputs: the results of linear layers that enter no other layer,
  unless as an action. A hidden value that outlives a step is noted, with the observation that made it.
- Arithmetic. `tape.py` records every operation on an output, a small weight or a random draw, with its line
  and whether gradient passes. Between the first rollout and its training, lines are also traced for the one
  that makes the advantages; no verdict rests on that.
- Backward passes: autograd's gradient at every output, and what was added to each `.grad`.
- Optimiser steps: the gradient applied, and up to 256 elements of every weight before and after.

The recorder tapes 144 backward passes, the start of a second round of training and 96 steps of acting, or
less where `budget.py` finds passes dear. It then only samples weights, until each target has moved three
times, a copy that only acts once, and each trainable network has been stepped, or 1,100 updates have passed
(10,000 with discrete actions). The latest 600,000 steps (at most 256 MB) and 32,768 passes of a warm-up are
kept. What only repeats itself is taped in part: long stretches of acting, as `rote.py` says, and a replay's
later updates, as `thinning.py` says. Training that turns NaN is judged up to that point. Of an interrupted
run the last round of training is left out, since it may be half done.

Autocast is left off, since three digits cannot tell γ = 0.99 from 0.995. Otherwise recording changes nothing,
until a last stage in runs that are thrown away. There the policy's output is pushed to ±12, because a young
policy acts near the middle of its range, where missing clipping and wrong scaling do not show. Actions that
go along show that this policy is the one that acts. The stage waits out a warm-up of up to 30,000 steps.
"""

from rlconform.evidence.probe import ProbeEnv
from rlconform.evidence.recorder import Recorder, SeenEnough
from rlconform.evidence.recording import Recording

__all__ = ["ProbeEnv", "Recorder", "Recording", "SeenEnough"]
