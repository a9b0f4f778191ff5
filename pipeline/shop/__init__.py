"""The catalogue and the standing rules. They belong to a name, and every version answers under them."""
