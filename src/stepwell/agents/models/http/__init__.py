"""What the built-in formats share: finding a server, calling it, and reading its errors."""
