"""Training data of the association model: trajectories, simulated sensors and rollouts."""
