"""Statistics on the tables and the server, and the statements that vacuum and prune the tables."""
