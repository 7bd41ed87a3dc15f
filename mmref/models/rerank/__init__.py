"""Beyond the papers: a dense stage proposes candidates, and a small head compares them."""
