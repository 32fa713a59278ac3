def answer(text, folder):
    (folder / "note.txt").write_text(text)
    return {"text": "Noted.", "tool_calls": [{"name": "save_note", "arguments": {"text": text}}]}
