"""The events that readers of a conversation receive as it goes on."""
