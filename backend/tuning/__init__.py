"""Choosing what the user left open, by the minCllr of trials that training did not see."""
