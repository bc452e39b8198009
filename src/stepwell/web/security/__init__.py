"""Who may come in. `web/guard.py` applies these checks to every request."""
