"""Metrics, score files, tables, pictures and analyses."""
