"""Basis decomposition (Nazaret et al. 2022): gene trends as non-negative mixes of a few curves."""
