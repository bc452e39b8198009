"""What operators read and change: jobs, queues and charts."""
