"""Saves what a deployment answers, in a form that is safe to share and can be replayed."""
