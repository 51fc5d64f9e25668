"""Released names that Tollway no longer uses. Only `_moved.py` leads here."""
