"""The routes of the public listener. `gateway/listeners.py` lists these modules."""
