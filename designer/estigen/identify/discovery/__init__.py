"""Equation discovery: from noisy data to sparse ODEs and PDEs."""

from estigen.identify.discovery.pipeline import discover
from estigen.identify.discovery.result import Coefficient, Discovery, load_discovery
from estigen.identify.discovery.search import Stages

__all__ = ["Coefficient", "Discovery", "Stages", "discover", "load_discovery"]
