"""What happens next to a payment. Pure: time, chance and settings arrive as data."""
