"""From frames to statistics and i-vectors."""
