"""TOML and expressions to a validated spec, and every message about a bad one."""
