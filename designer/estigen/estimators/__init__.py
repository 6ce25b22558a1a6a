"""The estimator families, the guards around them, and the search among them."""
