"""Learning from unlabelled speech: the ladder network and pseudo-labels."""
