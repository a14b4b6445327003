"""Phase-coherent attention, the cells that it is compared with, and their tasks."""
