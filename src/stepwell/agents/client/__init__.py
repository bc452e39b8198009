"""What callers use: sending messages, and reading and steering conversations."""
