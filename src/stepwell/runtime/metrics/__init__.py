"""What a node records for the dashboard's charts and for the gauges."""
