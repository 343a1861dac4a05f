"""From vectors to decisions."""
