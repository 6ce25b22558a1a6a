"""A design or a plant model in the formats of other tools."""
