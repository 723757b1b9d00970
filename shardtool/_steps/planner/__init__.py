"""What a step is, how it is spelled, and how a list of steps is planned and run."""
