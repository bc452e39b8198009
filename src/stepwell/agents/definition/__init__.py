"""What an agent is: its settings and the jobs that its runs are made of. It imports no step."""
