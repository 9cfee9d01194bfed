"""The duality gap that ends a fit."""
