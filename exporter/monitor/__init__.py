"""The polling loop: it joins sources and analysis, and publishes snapshots."""
