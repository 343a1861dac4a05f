"""Timings and accuracy beside the peers. Nothing else imports this package."""
