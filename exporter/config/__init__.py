"""Flags and the YAML file, into one typed value."""
