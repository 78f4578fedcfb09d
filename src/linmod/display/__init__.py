"""Showing tables and text in a terminal, a notebook, Markdown and LaTeX. Nothing here knows about models."""
