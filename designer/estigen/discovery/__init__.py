"""Equation discovery: from noisy data to sparse ODEs and PDEs."""

from estigen.discovery.pipeline import discover
from estigen.discovery.result import Coefficient, Discovery, load_discovery
from estigen.discovery.search import Stages

__all__ = ["Coefficient", "Discovery", "Stages", "discover", "load_discovery"]
