"""Reading sources and cutting documents into passages."""
