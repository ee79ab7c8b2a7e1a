"""What is kept under --storage.path: the history, and what a restart needs."""
