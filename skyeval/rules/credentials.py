"""Finds keys, tokens and passwords: by their own shape, or by the word in front of them."""

import re
from collections.abc import Iterator

Found = tuple[int, int, str]  # start, end, and the value in one spelling

_PREFIXES = (
    r"sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|hf_|gsk_|xai-|pplx-"
    r"|npm_|pypi-|dop_v1_|shpat_|nvapi-|tvly-|r8_|ya29\.|SG\.|GOCSPX-|AIza|LTAI|AKID|AKIA|ASIA"
)
_ENGLISH = (
    r"pass(?:word|wd|phrase|code)|_pass|pwd|secret|token|credentials?"
    r"|(?:api|access|secret|private|account|app|auth|license|subscription|signing|encryption)[ _-]?key"
)
_CHINESE = "密码|密碼|口令|密钥|秘钥|令牌"

# RE2 patterns, each of which says cheaply whether the finder of the same position is worth running.
HINTS = (
    rf"(?:{_PREFIXES})[\w.-]{{12}}|eyJ|PRIVATE KEY|hooks\.slack\.com",
    r"://[^\s/@]*:|(?i:bearer|basic) +[\w.~+/=-]{8}|_KEY|=\[|curl |mysql",
    rf"(?i:{_ENGLISH})(?:\\*[\"'*`]* *[:=：>]| +(?i:is|was|to|[^ ]*[0-9]))"
    rf"|{_CHINESE}|[?&](?:key|sig)=|(?i:cookie)",
)

_SHAPED = re.compile(
    rf"""-----BEGIN\ [A-Z ]{{0,20}}PRIVATE\ KEY(?:\ BLOCK)?-----
        (?:(?:(?!-----).){{0,8000}}+-----END[A-Z ]{{0,40}}----- | (?:(?:\s|\\[nr])*+[A-Za-z0-9+/=]{{16,}}+)*+)
    | (?<![\w-])eyJ[\w-]{{8,}}+\.[\w-]{{8,}}+(?:\.[\w-]*+)?
    | (?<=hooks\.slack\.com/services/)[\w/]{{20,}}+
    | (?:AKIA|ASIA)[A-Z0-9]{{16}}(?![A-Z0-9])
    | (?P<prefixed>(?!AKIA|ASIA)(?:{_PREFIXES})(?P<body>[\w-]{{12,}}+(?:\.[\w-]{{16,}}+)*+))""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_IN_HEADER_OR_URL = re.compile(
    r"""://[^\s/@:]{0,128}+:([^\s/"'<>]{1,256})@(?=[\w\[])
    | \b(?i:bearer)\ {1,4}([\w.~+/-]{8,}+=*+)
    | (?i:authorization)[\\"':= \[]{1,8}(?i:basic)\ {1,4}([\w+/]{8,}+=*+)
    | _KEY["']?\ ?[=:]\ ?["']?(?=[\w+/-]{0,32}\d)([\w+/-]{16,}+=*+)
    | (?i:password|secret|token|api[_-]?key|cookie)=\[(?=[^\]\n]{0,64}\d)([^\[\]\n]{6,1024}+)\]  # a Java map
    | \bcurl\ [^\n]{0,200}?(?<!\S)(?:-u|--user)\ ["']?[\w.@-]{1,64}+:([^\s"']{4,256}+)
    | \bmysql\w{0,5}\ [^\n]{0,200}?(?<!\S)-p["']?([^\s"']{4,256}+)""",
    re.VERBOSE | re.ASCII,
)
_LABELLED = re.compile(
    rf"""(?: (?P<label>(?i:{_ENGLISH}))
            (?: (?P<assigned>\\*+["'*`]{{0,2}}+\ {{0,8}}+(?:=>|:=|[:=：>])\*{{0,2}}+)
              | \ (?i:is|was|to)\b:? | (?=\ ) )
          | (?P<chinese>{_CHINESE})["'*]{{0,2}}+\ ?(?:就?是|改?[为成]|為)?\ ?[:=：]?
          | [?&](?:key|sig)= )
        \ {{0,8}}+
        (?: \\*+(?P<quote>["'`])(?P<quoted>(?:(?!\\*+(?P=quote))[^\n]){{1,256}}+)\\*+(?P=quote)
          | [\\"'`“「]*+(?P<bare>(?:(?!&\w{{1,32}}=|</|[,;]\w{{1,32}}=)[!#-&(-\[\]-_a-~])++) )
    | (?i:cookie)["']?:\ ?["']?(?P<cookie>[\w.-]{{1,64}}=[^\n"'\\]{{8,}}+)""",
    re.VERBOSE | re.ASCII,
)
# Code that fetches a secret, a stand-in for one, or one that is already masked.
_NOT_A_VALUE = re.compile(
    r"[$%]?[{<\[(].*|\$[A-Z_]+|[A-Za-z_.]+[(\[].*|[A-Za-z_]+(\.[A-Za-z_]+)+|[*xX.•]+|https?://.*"
    r"|[a-z_][\w.]*\([a-z_.]*(\).*)?"
    r"|(?i:your[_ -].*|null|none|nil|true|false|str|string|required|optional|undefined)"
)
_NAME = re.compile(rf"(?i:{_ENGLISH}|authorization|cookie|{_CHINESE})$")
_QUANTITY = re.compile(r"\$?[\d.,]{1,5}[a-z%]{0,2}|\d+-[a-z]+|\d{4}-\d\d-\d\d|[A-Z]?[a-z]+(?:[-/'_][a-z]+)*")


def names_a_secret(key: str) -> bool:
    """Whether an attribute or JSON key, such as db.password or x-api-key, holds a credential."""
    return _NAME.search(key[-24:]) is not None


def is_secret_value(key: str, value: str) -> bool:
    """A token is often not a credential, so it must also look like one."""
    if not value.strip() or _NOT_A_VALUE.fullmatch(value):
        return False
    return not key.lower().endswith("token") or (len(value) >= 8 and not _QUANTITY.fullmatch(value))


def _random_looking(text: str) -> bool:
    return any(map(str.isdigit, text)) or not text.islower()


def shaped(text: str) -> Iterator[Found]:
    at = 0
    while found := _SHAPED.search(text, at):
        start, at = found.span()
        if body := found["body"]:
            glued = start and text[start - 1].isascii() and text[start - 1].isalpha()  # as in task-...
            longest = max(map(len, re.split("[-_]", body)))
            if (
                glued
                and (longest < 20 or body.islower() or body.isupper())
                and text[start - 2 : start] != "\\n"
            ):
                at = start + 2 if len(body) < 256 else at
                continue
            if not _random_looking(body) and longest < 20:
                continue
        yield start, at, found[0]


def in_headers_and_urls(text: str) -> Iterator[Found]:
    for found in _IN_HEADER_OR_URL.finditer(text):
        group = found.lastindex or 0
        value = found[group].rstrip(".")
        if is_secret_value("token" if group == 2 else "password", value):
            yield found.start(group), found.start(group) + len(value), value


def labelled(text: str) -> Iterator[Found]:
    at = 0
    while found := _LABELLED.search(text, at):
        group = "cookie" if found["cookie"] else "quoted" if found["quoted"] else "bare"
        start, value = found.start(group), found[group]
        if group == "bare":
            value = value.rstrip(".,;:)]}?*")
        label = found["label"] or ("password" if found["chinese"] else "token")
        if is_secret_value(label, value) and (group != "bare" or _bare_is_secret(found, label, value)):
            yield start, start + len(value), value
            at = found.end()
        else:
            at = start if len(value) < 256 else found.end()  # the value may be the next label


def _bare_is_secret(found: re.Match[str], label: str, value: str) -> bool:
    """Prose goes on after these words too: "the password is incorrect", "Password: choose a long one"."""
    is_password = label.lower().startswith(("p", "_p"))
    if len(value) < (4 if is_password else 6):
        return False
    assigned = (found["assigned"] or "").strip()
    if not _QUANTITY.fullmatch(value.rstrip("!")):
        return bool(assigned or found["chinese"]) or not value.isalpha() or len(value) >= 16
    if value.isdigit():
        return is_password
    ends_line = found.string[found.end() : found.end() + 1] in "\r\n"
    named = found["label"] and (assigned.endswith("=") or (assigned and ends_line and value == found["bare"]))
    return bool(named) and not names_a_secret(value)


FINDERS = (shaped, in_headers_and_urls, labelled)


def credentials(text: str) -> Iterator[Found]:
    return (found for finder in FINDERS for found in finder(text))
