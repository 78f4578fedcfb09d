"""From a sample's triangle to its least squares fit: deciding what is aliased, solving, and adding rows later."""
