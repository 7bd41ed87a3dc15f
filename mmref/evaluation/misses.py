"""The ways in which a set of objects can be wrong."""

NOT_ABSENT = "Gave an object where there is none"
NOT_FOUND = "Said “not there” wrongly"
TOO_FEW = "Too few objects"
TOO_MANY = "Too many objects"
WRONG_OBJECT = "A wrong object, or a loose box"
UNANSWERED = "No answer in the file, or an unusable expression"
KINDS = (NOT_ABSENT, NOT_FOUND, TOO_FEW, TOO_MANY, WRONG_OBJECT, UNANSWERED)


def kind_of_miss(row: dict) -> str | None:
    """One of `KINDS`, or None if the whole set is right."""
    given, truths = len(row["objects"]), len(row["truths"])
    if row["f1"] == 1:
        return None
    if "missing" in row or "unusable" in row:
        return UNANSWERED
    if not (given and truths):
        return NOT_ABSENT if given else NOT_FOUND
    matches = round(row["f1"] * (given + truths) / 2)
    return {given: TOO_FEW, truths: TOO_MANY}.get(matches, WRONG_OBJECT)
