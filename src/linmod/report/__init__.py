"""Summaries, comparison tables and plots of fitted models."""
