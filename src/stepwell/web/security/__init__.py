"""Authentication. `web/guard.py` applies these checks to every request."""
