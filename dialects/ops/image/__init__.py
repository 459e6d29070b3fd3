"""Ops on images."""

from .grids import *
from .resizing import *
