"""The one symbolic model of a plant, and its simulator."""
