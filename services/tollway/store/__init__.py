"""PostgreSQL: the truth about every payment."""
