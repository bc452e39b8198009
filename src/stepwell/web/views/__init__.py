"""What the templates use to render: formatting filters, and the geometry of the drawings."""
