"""Moved."""

from hango_eval.replay.recording import joined as joined
from hango_eval.replay.recording import pack as pack
