"""DGP-LVM. Start at `paper.py` and `robust.py`."""
