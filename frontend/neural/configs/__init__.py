"""The shipped network configs."""
