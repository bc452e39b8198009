"""What several formats know about particular models and servers."""
