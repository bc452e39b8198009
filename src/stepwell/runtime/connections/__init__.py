"""Access to the database, through stepwell's own connections or a caller's."""
