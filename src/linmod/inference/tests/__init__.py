"""Tests of hypotheses about the coefficients: restrictions, anova tables and nested models."""
