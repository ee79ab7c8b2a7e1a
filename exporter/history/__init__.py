"""What is kept under --storage.path."""
