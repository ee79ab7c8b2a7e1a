"""What is known of each worker? It joins counting, health and speed. Pure."""
