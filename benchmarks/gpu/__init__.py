"""The GPU check: the product's own code, on random models of full size."""
