"""Figures. Each function draws on the Matplotlib axes that it is given, or on new ones, and returns them.

A figure is described once, as a `chart.Chart`. `drawing` renders it with Matplotlib, and reports with plotly.js.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
