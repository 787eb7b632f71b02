"""The training loop, with its checkpoints, memory check and warm start."""
