"""Loading for training: options, the plan of steps, and the shape of a batch."""
