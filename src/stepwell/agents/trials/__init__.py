"""Trials: giving stored turns to a candidate, and comparing its decisions with the stored ones."""
