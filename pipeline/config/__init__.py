"""One strict schema for the project file, --set, the trigger form and MLflow's parameters."""
