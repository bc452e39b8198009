"""What a job is: its arguments, options, states and errors, and what its worker may return."""
