"""Learning rules. Each turns a batch into a direction of ascent."""
