"""Asking a model from a step, and storing what that used."""
