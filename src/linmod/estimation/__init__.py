"""Running the stages in order: for a new model, for a changed one, and for a search among many."""
