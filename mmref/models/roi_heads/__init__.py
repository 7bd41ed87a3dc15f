"""MutAtt's head, and its way into a stock detector."""
