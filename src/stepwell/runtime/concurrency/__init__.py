"""Tasks, threads and service loops. This package does not depend on jobs."""
