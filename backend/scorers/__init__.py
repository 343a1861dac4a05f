"""Scorers, all behind one interface."""
