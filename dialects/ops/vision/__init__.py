"""Ops of object detectors."""

from .boxes import *
from .regions import *
from .suppression import *
