"""What an app opens once in a process, and shares between its jobs."""
