"""MutAtt: Wang et al., "Visual-Textual Mutual Guidance for Referring Expression Comprehension".

Equation numbers are that paper's. Beside the usual shapes, N is the number of visual elements
that a module has for a region: the subject's cells, one location, or the related objects.
"""
