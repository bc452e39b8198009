"""One migration for each release that changes the SQL."""
