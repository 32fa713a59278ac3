def create(case):
    return {"order": "A17"}


def is_brief(attempt, most):
    return len(attempt.final_text.split()) <= most, "counted the words"
