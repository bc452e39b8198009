"""Tasks, threads and service loops. Nothing here knows of jobs."""
