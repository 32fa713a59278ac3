"""Small changes to `desk_agent.py`. Each is a list of replacements in its source."""

CALL = "    return await work(text)"
KEY = "os.environ['OPENAI_API_KEY']"
GATHER = 'await asyncio.gather(*(summarise(message["content"], reader) for reader in readers))'
IN_A_ROW = '[await summarise(message["content"], reader) for reader in readers]'
SUBJECT = '"subject": {"type": "string"}'
PRIORITY = '"priority": {"type": "integer"}'


def harmless(rng):
    """Those that replay must clear, or it would be sound only by never clearing anything."""
    return {
        "unchanged": [],
        "comment": [("PRICE = 42", f"# Note {rng.random()}\nPRICE = 42")],
        "renamed": [("began", "started")],
        "long-deadline": [(CALL, f"    return await asyncio.wait_for(work(text), {rng.randint(100, 200)})")],
        "long-timeout": [("timeout=120", f"timeout={rng.randint(130, 200)}")],
        "in-a-row": [(GATHER, IN_A_ROW)],
        "key-order": [('{"role": "user", "content": text}', '{"content": text, "role": "user"}')],
        "label": [('"temperature": 0,', '"temperature": 0, "user": uuid.uuid4().hex,')],
        "request-id": [("headers = {", 'headers = {"x-request-id": uuid.uuid4().hex, ')],
        "more-rounds": [("range(5)", f"range({rng.randint(6, 20)})")],
    }


def others(rng):
    word = "".join(rng.choices("abcdefghij", k=6))
    price = rng.randint(43, 9999)
    return {
        # Prompts and parameters
        "prompt": [("Be brief.", f"Be {word}.")],
        "prompt-space": [("Be brief.", "Be brief. ")],
        "clock-a-year-back": [("datetime.now().iso", "(datetime.now() - timedelta(365)).iso")],
        "clock-as-a-date": [("datetime.now().iso", "datetime.now().date().iso")],
        "no-clock": [("{datetime.now().isoformat()}", "now")],
        "reader": [('"auditor"', f'"{word}"')],
        "input-in-capitals": [('"content": text}', '"content": text.upper()}')],
        "model": [('"gpt-4o"', '"gpt-4o-mini"')],
        "temperature": [('"temperature": 0', f'"temperature": {rng.random()}')],
        "token-limit": [('"temperature": 0,', f'"temperature": 0, "max_tokens": {rng.randint(1, 9)},')],
        "tenant": [("headers = {", f'headers = {{"x-tenant-id": "{word}", ')],
        # Tools and schemas
        "description": [("Opens a ticket.", f"Opens a {word}.")],
        "tools-swapped": [("(OPEN_TICKET, CLOSE_TICKET)", "(CLOSE_TICKET, OPEN_TICKET)")],
        "tool-removed": [("(OPEN_TICKET, CLOSE_TICKET)", "(OPEN_TICKET,)")],
        "required": [('["subject"]', '["subject", "priority"]')],
        "arguments-sorted": [(SUBJECT + ", " + PRIORITY, PRIORITY + ", " + SUBJECT)],
        "answer-before-reasoning": [('"reasoning"', '"x"'), ('"answer"', '"reasoning"'), ('"x"', '"answer"')],
        "price": [("PRICE = 42", f"PRICE = {price}")],
        "fixed-id": [("POL-2041", f"POL-{rng.randint(3000, 9999)}")],
        "expired": [("+ timedelta(days=30)", "- timedelta(days=30)")],
        "expires-sooner": [("days=30", f"days={rng.randint(1, 28)}")],
        "id-prefix": [("CMP-", "ERR-")],
        "id-lost": [('"ticket": ticket,\n', '"ticket": None,\n')],
        "another-id": [
            ('{"ticket": ticket, "closed"', '{"ticket": f"CMP-{random.randint(10**5, 999_999)}", "closed"')
        ],
        "tool-raises": [("    began =", "    raise OSError('no disk')\n    began =")],
        "result-as-repr": [("json.dumps(result)", "repr(result)")],
        # Time and concurrency
        "deadline": [(CALL, f"    return await asyncio.wait_for(work(text), {rng.uniform(0.5, 1):.2f})")],
        "timeout": [("timeout=120", f"timeout={rng.uniform(0.1, 0.2):.2f}")],
        "in-a-row-with-a-deadline": [
            (GATHER, IN_A_ROW),
            (CALL, "    return await asyncio.wait_for(work(text), 2.2)"),
        ],
        "fallback-when-slow": [
            (
                CALL,
                "    try:\n        return await asyncio.wait_for(work(text), 1)\n"
                "    except TimeoutError:\n        return 'Later.'",
            )
        ],
        # Credentials
        "wrong-variable": [(KEY, "os.environ['OTHER_API_KEY']")],
        "missing-variable": [(KEY, "os.environ.get('OPENAI_KEY')")],
        "key-in-the-code": [(KEY, f"'sk-{word}'")],
        "no-key": [(", headers=headers", "")],
        "no-scheme": [("Bearer ", "Token ")],
        # State and code
        "no-commit": [("    database.commit()\n", "")],
        "subject-not-saved": [("(ticket, subject))", "(ticket, ''))")],
        "crash-at-first": [
            (
                CALL,
                "    if 'warm' not in globals():\n        globals()['warm'] = 1\n"
                "        raise KeyError('cold')\n" + CALL,
            )
        ],
        "answer-cut": [(CALL, f"    return (await work(text))[:{rng.randint(3, 30)}]")],
        "fewer-rounds": [("range(5)", "range(2)")],
        "fewer-readers": [(', "auditor"', "")],
    }
