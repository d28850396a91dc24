"""`recsys auto`: a race of candidates on validation rows, whose winner becomes an ordinary run."""
