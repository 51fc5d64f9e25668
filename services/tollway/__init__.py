"""Tollway: a self-hosted facilitator for x402 and MPP payments."""

import sys

from tollway._old_names import OldNameFinder

sys.meta_path.insert(0, OldNameFinder())
