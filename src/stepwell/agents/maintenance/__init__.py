"""What nodes do for an agent between runs: ending stranded runs, and pruning."""
