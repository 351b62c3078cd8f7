"""Learning rules, the optimiser that serves them all, and the one training loop."""
