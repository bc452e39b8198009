"""Running claimed jobs, from calling a worker to building its outcome."""
