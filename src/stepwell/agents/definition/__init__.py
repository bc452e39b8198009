"""An agent's settings and the jobs that make up its runs. Nothing here imports `steps`."""
