"""Budgets for runs and rate limits for models, and the code that enforces both."""
