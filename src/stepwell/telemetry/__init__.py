"""Span and metric names, context propagation and exporter set-up. Nothing here uses a database."""
