"""Jobs' transactions on connections that belong to the application's ORM."""
