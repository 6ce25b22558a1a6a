"""From a spec to a verified design in a folder, and what is done with one afterwards."""
