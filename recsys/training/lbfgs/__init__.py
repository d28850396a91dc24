"""`trainer=lbfgs`: logistic regression to its optimum, on all rows at once."""
