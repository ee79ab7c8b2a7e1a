"""Saves what a deployment's endpoints answer, in a form that is safe to share and can be replayed."""
