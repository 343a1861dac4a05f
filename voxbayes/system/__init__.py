"""A whole trained system, and loading any stored file."""
