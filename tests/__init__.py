# A package, so that it wins over the `tests` that a dependency installs.
