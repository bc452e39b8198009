"""What each turn's model was sent: recorded with the reply, and rebuilt when someone asks."""
