"""The services beside the hot path: rescuing, pruning, vacuuming and cron."""
