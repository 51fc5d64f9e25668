"""The routes of the admin listener. `gateway/listeners.py` lists these modules."""
