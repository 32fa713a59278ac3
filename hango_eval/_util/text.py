"""Durations and money, as users type and read them.

Small text operations that several layers share.
"""

import hashlib
import re
import unicodedata

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WORKFLOW_COMMAND = re.compile(r"^([^\S\n]*:)(?=:)|(##)(?=\[)", re.MULTILINE)


def composed(text: str) -> str:
    """Make composed and decomposed accents compare equal."""
    return unicodedata.normalize("NFC", text)


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold and RE2 refuses."""
    return text.encode(errors="replace").decode()


def without_controls(text: str) -> str:
    """Replace control and direction characters, keeping tabs and line feeds."""
    return _CONTROLS.sub("\ufffd", text.replace("\r\n", "\n"))


def printable(text: str) -> str:
    """Make text inert on a terminal and in a GitHub Actions log."""
    return _WORKFLOW_COMMAND.sub(r"\g<0> ", without_controls(text))


def shorten(text: str, limit: int) -> str:
    """Return one line of at most `limit` characters. Redact first: a cut secret is not recognised."""
    line = " ".join(text.split(maxsplit=limit)[:limit])
    return line if len(line) <= limit else line[: limit - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def digest(text: str, length: int = 16) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


def slugify(text: str, limit: int = 60) -> str:
    """Lower-case ASCII words joined by hyphens."""
    plain = unicodedata.normalize("NFKD", text.lower().replace("đ", "d"))
    plain = "".join(letter for letter in plain if not unicodedata.combining(letter))
    return "-".join(re.findall("[a-z0-9]+", plain))[:limit].strip("-")


def safe_name(label: str) -> str:
    """One flat file name per label; a digest keeps `a/b` and `a b` apart."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,119}", label) and ".." not in label:
        return label
    return f"{slugify(label) or 'run'}-{digest(composed(label), 8)}"


MICRO_CENTS_PER_DOLLAR = 100_000_000

_SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+"
_PART = re.compile(f"({_NUMBER})({'|'.join(_SECONDS_PER_UNIT)})")


def parse_duration(text: str) -> float:
    """Return the seconds in a Go duration (`90s`, `1h30m`) or a plain number."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not text or _PART.sub("", text):
        raise ValueError(f"{text!r} is not a duration such as 90s, 5m or 1h30m")
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in _PART.findall(text))


def format_duration(milliseconds: float) -> str:
    if round(milliseconds) < 1000:
        return f"{milliseconds:.0f}ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.1f}s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes}m{seconds:02d}s"


def format_cost(micro_cents: float) -> str:
    """Dollars, with enough decimals that a real cost never reads as zero."""
    dollars = micro_cents / MICRO_CENTS_PER_DOLLAR
    if dollars == 0 or dollars >= 0.1:
        return f"${dollars:,.2f}"
    decimals = next((places for places in range(3, 8) if dollars * 10**places >= 10), 8)
    return f"${dollars:.{decimals}f}"
