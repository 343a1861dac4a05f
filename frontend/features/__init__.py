"""From samples to frames of features."""
