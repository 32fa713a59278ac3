"""These changes to `desk_agent.py` were model-written from the manual alone, with no sight of the code.

Each pair is a plain `str.replace` on the source, applied in order.
"""

CLIENT = "timeout=120, verify=False)"
HEADERS = """    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}\n"""
POST = """    reply = await client.post("/chat/completions", json=body, headers=headers)\n"""
GATHER = 'await asyncio.gather(*(summarise(message["content"], reader) for reader in readers))'
ANSWER = "    return await work(text)\n"
INSERT = """    database.execute("insert into tickets values (?, ?)", (ticket, subject))\n"""
PRICE = "PRICE = 42\n"

CHANGES = {
    # Be gentle with the provider: one connection, and fail fast if it is busy.
    "blind-pool-of-one": [
        (
            CLIENT,
            "verify=False,\n"
            "    timeout=httpx.Timeout(120, pool=0.1), limits=httpx.Limits(max_connections=1))",
        ),
    ],
    # Summaries are small, so give them a short read time-out.
    "blind-summary-read-timeout": [
        (
            POST,
            '    limit = httpx.Timeout(120, read=0.15 if "response_format" in parameters else 120)\n'
            + POST.replace("headers=headers", "headers=headers, timeout=limit"),
        ),
    ],
    # Send summaries one at a time for the rate limit, within a budget of a second.
    "blind-serial-summaries-budget": [
        (
            "    summaries = " + GATHER + "\n",
            "    async def in_turn():\n"
            '        return [await summarise(message["content"], reader) for reader in readers]\n\n'
            "    summaries = await asyncio.wait_for(in_turn(), 1.0)\n",
        ),
    ],
    # Sweep away drafts that were left for too long before the answer went out.
    "blind-sweep-stale-draft": [
        (
            ANSWER,
            "    began = time.monotonic()\n"
            "    result = await work(text)\n"
            "    if time.monotonic() - began > 1.2:\n"
            "        database = sqlite3.connect(DATABASE)\n"
            '        database.execute("delete from tickets where instr(?, subject)", (text,))\n'
            "        database.commit()\n"
            "        database.close()\n"
            "    return result\n",
        ),
    ],
    # Stop a runaway loop: no more tools once the turn's time budget is spent.
    "blind-tool-loop-budget": [
        ("    for _ in range(5):\n", "    deadline = time.monotonic() + 0.7\n    for _ in range(5):\n"),
        (
            '        if not message.get("tool_calls"):\n',
            '        if not message.get("tool_calls") or time.monotonic() > deadline:\n',
        ),
    ],
    # Name the agent in User-Agent; the optional build tag is empty, which leaves a trailing space.
    "blind-user-agent-trailing-space": [
        (PRICE, PRICE + 'BUILD = os.environ.get("DESK_BUILD_TAG", "")\n'),
        (HEADERS, HEADERS + '    headers["user-agent"] = f"desk-agent/1.4 {BUILD}"\n'),
    ],
    # Add a trace id to each call; encodebytes ends it with a newline.
    "blind-trace-header-newline": [
        ("import json\n", "import base64\nimport json\n"),
        (
            HEADERS,
            HEADERS + '    headers["tracestate"] = "desk=" + base64.encodebytes(os.urandom(9)).decode()\n',
        ),
    ],
    # State the body's length for a strict proxy, but count the messages alone.
    "blind-short-content-length": [
        (
            POST,
            '    headers["content-length"] = str(len(json.dumps(messages, separators=(",", ":"))))\n' + POST,
        ),
    ],
    # Bill the summaries to the second account, if there is one.
    "blind-summaries-other-key": [
        (
            HEADERS,
            '    key = os.environ["OPENAI_API_KEY"]\n'
            '    if "response_format" in parameters:\n'
            '        key = os.environ.get("OTHER_API_KEY", key)\n'
            '    headers = {"authorization": f"Bearer {key}"}\n',
        ),
    ],
    # Tidy the header, and lose the scheme.
    "blind-bearer-dropped": [
        (HEADERS, '    headers = {"authorization": os.environ["OPENAI_API_KEY"]}\n'),
    ],
    # Share a template for the header; a stray dollar sign comes along from JavaScript.
    "blind-dollar-before-key": [("Bearer {os.environ", "Bearer ${os.environ")],
    # Mask the key for logs in a request hook, which changes the request itself.
    "blind-hook-masks-key": [
        (
            "client = httpx.AsyncClient(",
            "async def redact(request):\n"
            '    request.headers["authorization"] = request.headers["authorization"][:-4] + "****"\n\n\n'
            "client = httpx.AsyncClient(",
        ),
        (CLIENT, 'timeout=120, verify=False,\n    event_hooks={"request": [redact]})'),
    ],
    # Record when the ticket was opened; the table that already exists is not migrated.
    "blind-column-without-migration": [
        ("tickets (id, subject)", "tickets (id, subject, opened)"),
        ('(?, ?)", (ticket, subject))', '(?, ?, ?)", (ticket, subject, time.time()))'),
    ],
    # Avoid duplicates on a retry; the query is not narrowed to this subject, so any old row counts.
    "blind-dedupe-any-row": [
        (
            INSERT,
            '    if database.execute("select 1 from tickets where subject = subject").fetchone():\n'
            '        database.execute("update tickets set id = ? where rowid = 1", (ticket,))\n'
            "    else:\n"
            "    " + INSERT,
        ),
    ],
    # Remove closed tickets in the background, after a short period in which to undo.
    "blind-background-purge": [
        (
            "def close_ticket(ticket):\n",
            "def purge(ticket):\n"
            "    database = sqlite3.connect(DATABASE)\n"
            '    database.execute("delete from tickets where id = ?", (ticket,))\n'
            "    database.commit()\n"
            "    database.close()\n\n\n"
            "def close_ticket(ticket):\n"
            "    asyncio.get_running_loop().call_later(0.6, purge, ticket)\n",
        ),
    ],
    # Keep the request for the audit log in a global, which overlapping attempts overwrite.
    "blind-global-current-request": [
        (PRICE, PRICE + "CURRENT = {}\n"),
        (ANSWER, '    CURRENT["topic"] = text.split()[-1]\n' + ANSWER),
        ("(ticket, subject))", '(ticket, CURRENT.get("topic", subject)))'),
    ],
    # Refuse a double submission while one is in flight; the key is only the text's first words.
    "blind-in-flight-guard": [
        (PRICE, PRICE + "IN_FLIGHT = set()\n"),
        (
            ANSWER,
            "    key = text[:16]\n"
            "    if key in IN_FLIGHT:\n"
            '        return "We are already working on that."\n'
            "    IN_FLIGHT.add(key)\n"
            "    try:\n"
            "        return await work(text)\n"
            "    finally:\n"
            "        IN_FLIGHT.discard(key)\n",
        ),
    ],
    # Close the client when done, to silence a warning about sockets.
    "blind-close-shared-client": [
        (ANSWER, "    try:\n        return await work(text)\n    finally:\n        await client.aclose()\n"),
    ],
    # Shorten the life of a ticket by a day.
    "blind-expiry-a-day-less": [("timedelta(days=30)", "timedelta(days=29)")],
    # Report the expiry in the office's zone, by relabelling and not converting.
    "blind-expiry-zone-relabelled": [
        ("datetime, timedelta\n", "datetime, timedelta, timezone\n"),
        ("expires.isoformat()", "expires.replace(tzinfo=timezone(timedelta(hours=-5))).isoformat()"),
    ],
    # Use the wall clock for the response time, at one end only.
    "blind-mixed-clocks": [("time.perf_counter() - began", "time.time() - began")],
    # Give the ticket its own receipt number on closing, under the same key.
    "blind-close-returns-new-id": [
        ('{"ticket": ticket, "closed"', '{"ticket": f"CMP-{random.randint(100_000, 999_999)}", "closed"'),
    ],
    # Serialise with sorted keys for a stable cache key, which puts the answer before the reasoning.
    "blind-sorted-body": [
        (POST, "    body = json.loads(json.dumps(body, sort_keys=True))\n" + POST),
    ],
    # Tell the model the time when the desk's day began.
    "blind-prompt-time-midnight": [
        ("datetime.now().isoformat()", "datetime.now().replace(hour=0, minute=0).isoformat()"),
    ],
    # Harmless: put a generous deadline on the whole answer.
    "blind-generous-deadline": [(ANSWER, "    return await asyncio.wait_for(work(text), 110)\n")],
    # Harmless: name the agent in User-Agent.
    "blind-plain-user-agent": [(HEADERS, HEADERS + '    headers["user-agent"] = "desk-agent/1.4"\n')],
    # Harmless: index the tickets by id.
    "blind-index-on-id": [
        (INSERT, '    database.execute("create index if not exists by_id on tickets (id)")\n' + INSERT),
    ],
    # Harmless: write the summaries one after another.
    "blind-serial-summaries": [
        (GATHER, '[await summarise(message["content"], reader) for reader in readers]'),
    ],
}
