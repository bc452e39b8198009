"""An agent loop of the user's own, in place of the built-in turn."""
