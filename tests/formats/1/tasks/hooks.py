def seed():
    return {"word": "teal"}


def check(attempt):
    return attempt.files["/a"] == attempt.seed["word"]
