"""What all families share: the guards around a core, its scores, and the choice among proposals."""
