"""/metrics, the status page and /api/status. They read the snapshot and nothing else."""
