"""One function per DAG task: settings and paths in, paths and small facts out."""
