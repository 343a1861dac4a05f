"""The version, where any module can import it."""

__version__ = "0.5.0"
