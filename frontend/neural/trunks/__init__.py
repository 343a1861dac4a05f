"""Trunks take (batch, bins, frames) to (batch, dim, frames / stride)."""
