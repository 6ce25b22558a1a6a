"""How good an estimator is: its errors, its requirements, and how far it can be trusted."""
