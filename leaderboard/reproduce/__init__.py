"""Reproduces the papers' tables. Unlike the site, this runs models."""
