"""The kinds of estimator. Each proposes designs to the search."""
