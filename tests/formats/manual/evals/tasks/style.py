from hango_eval import CheckContext


def is_brief(attempt: CheckContext):
    words = len(attempt.final_text.split())
    return words <= 20, f"the answer has {words} words"
