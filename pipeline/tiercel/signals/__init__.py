"""What scores items without a network, and the blend that weighs it."""
