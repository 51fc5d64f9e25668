"""What a merchant is owed, and when it is paid. All but `reader.py` is pure."""
