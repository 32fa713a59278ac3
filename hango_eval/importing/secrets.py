"""Masking the credentials in a conversation from production, which our own environment does not hold."""

import re

from hango_eval._util.redaction import MASK, redact

_NAMES = (
    r"(?:password|passwd|passphrase|secret|token|(?:api|access|secret|private)[ _-]?key|authorization|cookie)"
)

# Each pattern has words of which a text must hold one, in lower case. Few do, and the patterns are slow.
# A pattern's group is what comes before the secret, and is kept.
_PATTERNS = [
    (("sk-", "sk_", "rk_"), r"\b()[sr]k[-_](?=[\w-]{0,99}\d)[\w-]{16,}"),
    (("ghp_", "gho_", "ghs_", "ghu_", "_pat_", "glpat-"), r"\b()(?:gh[posu]_|github_pat_|glpat-)[\w-]{16,}"),
    (("gsk_", "hf_", "xai-", "whsec_", "npm_"), r"\b()(?:gsk_|hf_|xai-|whsec_|npm_)[A-Za-z0-9]{24,}"),
    (("xox",), r"\b()xox[a-z]-[\w-]{10,}"),
    (("hooks.slack.com",), r"(hooks\.slack\.com/)[\w/]+"),
    (("akia", "asia"), r"\b()A[KS]IA[A-Z0-9]{16}\b"),
    (("aiza", "ya29."), r"\b()(?:AIza|ya29\.)[\w-]{30,}"),
    (("eyj",), r"(?<![\w-])()eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"),
    (("private key-",), r"()-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[^-]|-(?!----))*(?:-----END [A-Z ]*-----)?"),
    (("bearer ", "basic "), r"\b((?:[Bb]earer|Basic) )(?=[\w.~+/-]*[\d=])[\w.~+/=-]{12,}"),
    (("://",), r"(://[^/:@\s]*:)[^/\s@]+(?=@)"),
    (("key=", "sig=", "signature="), r"(?i)([?&](?:key|sig|[\w-]{0,20}signature)=)[\w%.+/=-]{8,}"),
    (
        ("passw", "passp", "secret", "token", "key", "authorization", "cookie"),
        # A field of JSON, and then a sentence or a setting, whose value must not be an ordinary word.
        rf"""(?i)({_NAMES}\\?["']\s?:\s?\\?["'])(?:[^"'\\]|\\[^"'])+"""
        rf"""|({_NAMES}(?: is:? |\s?[:=]\s?)["']?)"""
        r"""(?=[^\s"',;&]{0,200}[\d!@#$%^*])[^\s"',;&]{5,}[^\s"',;&.]""",
    ),
]


def without_secrets(text: str) -> str:
    text = redact(text)
    lowered = text.lower()
    for words, pattern in _PATTERNS:
        if any(map(lowered.__contains__, words)):
            text = re.sub(pattern, lambda found: found[found.lastindex or 1] + MASK, text)
    return text


def is_secrets_name(key: str) -> bool:
    return re.search(f"(?i){_NAMES}$", key) is not None
