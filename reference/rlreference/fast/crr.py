"""CRR with continuous actions for many seeds at once, all on one dataset."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from rlreference import critics, crr, distributions, targets
from rlreference.fast.actor_critic import UPDATES_PER_DRAW, ActorCritic
from rlreference.fast.environments import Transitions
from rlreference.fast.population import draw_indices, draw_normal


class CRR(ActorCritic):
    """The environments only supply the spaces. Call `use_dataset` before `learn`."""

    _outputs_per_action = 2

    def use_dataset(self, dataset: Mapping[str, np.ndarray]) -> None:
        """Rows of each field of `Transitions`, with actions in the environment's units."""
        columns = {**dataset, "action": self._actions.from_env(dataset["action"])}
        fields = (torch.tensor(columns[name], dtype=torch.float32) for name in Transitions._fields)
        self._rows = Transitions(*fields).pack().to(self._device)
        self._update = self._replayed_update()

    def learn(self, steps: int) -> None:
        batch_size = self.settings.batch_size
        noise_shape = (1 + self.settings.action_samples, batch_size, self._action_size)
        for done in range(0, steps, UPDATES_PER_DRAW):
            count = min(UPDATES_PER_DRAW, steps - done)
            # Two streams, so that how `learn` is cut into calls changes nothing.
            indices = draw_indices(self._acting_streams, len(self._rows), (count, batch_size))
            noise = draw_normal(self._training_streams, (count, *noise_shape), axis=2)
            for inputs in zip(indices.to(self._device), noise.to(self._device), strict=True):
                self.steps = self.updates = self.updates + 1
                self._update(*inputs, targets_due=self.updates % self.settings.target_period == 0)

    def update(self, indices: Tensor, noise: Tensor, targets_due: bool = True) -> None:
        batch = self.batch(indices)
        self._critic_adam.descend(self._critic_objective(batch, noise[0]))
        self._actor_adam.descend(self._actor_objective(batch, noise[1:]))
        if targets_due:
            targets.polyak(self.target_actor.weights, self.actor.weights.detach(), self.settings.tau)
            targets.polyak(self.target_critic.weights, self.critic.weights.detach(), self.settings.tau)

    def _next_value(self, next_obs: Tensor, noise: Tensor) -> Tensor:
        action = _sample(*_gaussian(self.target_actor(next_obs)), noise)
        return critics.twin_min(self.target_critic(torch.cat([next_obs, action], -1)).squeeze(-1))

    def _actor_loss(self, batch: Transitions, noise: Tensor) -> Tensor:
        mean, log_std = _gaussian(self.actor(batch.obs))
        with torch.no_grad():
            actions = [batch.action, *_sample(mean, log_std, noise)]
            pairs = torch.cat([torch.cat([batch.obs, action], -1) for action in actions], 1)
            q = (
                critics.twin_min(self.critic(pairs).squeeze(-1))
                .unflatten(1, (len(actions), -1))
                .transpose(0, 1)
            )
            weight = self._weight(crr.sampled_advantage(q[0], q[1:], self.settings.advantage))
        return crr.actor_loss(distributions.gaussian_log_prob(batch.action, mean, log_std), weight)

    def _weight(self, advantage: Tensor) -> Tensor:
        if self.settings.weight == "bin":
            return crr.binary_weight(advantage)
        return crr.exponential_weight(advantage, self.settings.temperature, self.settings.max_weight)

    def _greedy(self, outputs: Tensor) -> Tensor:
        return outputs[..., : self._action_size].clamp(-1, 1)


def _gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_std = outputs.squeeze(0).chunk(2, -1)
    return mean, distributions.bound_log_std(log_std)


def _sample(mean: Tensor, log_std: Tensor, noise: Tensor) -> Tensor:
    return (mean + log_std.exp() * noise).clamp(-1, 1)
