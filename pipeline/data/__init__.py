"""Sources, cleaning, the event log, snapshots and validation."""
