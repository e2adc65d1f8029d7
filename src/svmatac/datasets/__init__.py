"""Example data."""

from ._simulate import simulate
from ._studies import buenrostro2018, corces2016, granja2019, snareseq_cortex

__all__ = ["buenrostro2018", "corces2016", "granja2019", "simulate", "snareseq_cortex"]
