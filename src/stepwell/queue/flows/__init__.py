"""Jobs that wait for other jobs or for outside events: workflows, sequences and signals."""
