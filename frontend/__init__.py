"""From audio to vectors."""
