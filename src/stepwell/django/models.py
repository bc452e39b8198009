"""Django sends its signals about migrations only for an app that has this module."""
