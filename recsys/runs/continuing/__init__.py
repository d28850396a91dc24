"""`continue_from`: a run that goes on from another one, on new data."""
