"""The records that pass between stages, the base class of models, and their files."""
