"""Neural extractors: an input, a trunk, a pooling and a loss, combined by name under one trainer."""
