"""A node's hot path: learning of jobs, claiming them and committing their outcomes."""
