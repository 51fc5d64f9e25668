"""Makes each effect happen on chain once, whatever crashes."""
