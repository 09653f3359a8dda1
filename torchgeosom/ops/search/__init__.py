"""The search for each row's nearest units."""
