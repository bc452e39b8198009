"""Cron schedules, and the entries that are stored for them."""
