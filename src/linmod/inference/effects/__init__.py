"""What the model says about the response: predictions, marginal means, their differences, and slopes."""
