"""Measurements of unspool. They are not installed with it."""
