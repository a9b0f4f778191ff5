"""Items' vectors: those that a catalogue brings, and those that a sentence-embedding model computes."""
