"""PPO's update, and what A2C shares with it."""
