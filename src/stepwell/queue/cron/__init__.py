"""Cron entries, whether code declares them or they are set at run time, and their ticks."""
