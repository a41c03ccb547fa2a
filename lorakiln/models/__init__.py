"""Language models, embedders, and the adapters on top of them."""
